"""Small images, files and runs for the tests."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import psutil
import pydicom
import pytest
from jsonschema import Draft202012Validator
from pydicom import uid

from oncofed.cli.commands import app
from oncofed.data.images.cache import Cache
from oncofed.data.records import Image, ImageInfo
from oncofed.data.survey import survey
from oncofed.study.given import given_settings
from oncofed.study.settings import InspectSettings

SHARED = Path(__file__).parents[2] / "shared"
METRICS_SCHEMA = Draft202012Validator(
    json.loads((Path(__file__).parents[1] / "docs/metrics.schema.json").read_bytes())
)
needs_flare = pytest.mark.skipif(os.name == "nt", reason="real federations need Linux or macOS")
DEVICE = os.environ.get("ONCOFED_TEST_DEVICE", "cpu")
TINY = {
    "recipe": "robust",
    "model": "test_resnet",
    "weights": "none",
    "image_size": 32,
    "batch_size": 8,
    "rounds": 2,
    "device": DEVICE,
    "threads": 1,
    "arithmetic": "float32",
    "find_copies": False,
}


def load_study(config, flags):
    return given_settings(config, flags).study()


def texture(seed, side=40, blur=1.0, colour=False):
    field = np.random.default_rng(seed).standard_normal((side, side, 3) if colour else (side, side))
    field = cv2.GaussianBlur(field, (0, 0), blur)
    return (110 + 30 * field / field.std()).clip(0, 255).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, **options)
    return path


def pictures(root, *names):
    """A different picture under each name."""
    return [
        dicom(root / name, texture(seed), bits=8)
        if name.endswith(".dcm")
        else save(root / name, texture(seed))
        for seed, name in enumerate(names)
    ]


def class_folders(root, seed=0, **counts):
    """Malignant images have a finer grain."""
    for number, (name, count) in enumerate(counts.items()):
        for index in range(count):
            pixels = texture([seed, number, index], blur=0.6 if name == "malignant" else 2.5)
            save(root / name / f"{index}.png", pixels)
    return root


def dataset(pixels, bits=12, **tags):
    ds = pydicom.Dataset()
    ds.file_meta = pydicom.dataset.FileMetaDataset()
    ds.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    ds.SOPClassUID = uid.DigitalMammographyXRayImageStorageForPresentation
    ds.set_pixel_data(pixels, "MONOCHROME2" if pixels.ndim == 2 else "RGB", bits)
    for keyword, value in tags.items():
        if keyword.startswith("PixelPadding"):
            ds.add_new(keyword, "US", value)
        else:
            setattr(ds, keyword, value)
    return ds


def dicom(path, pixels, bits=12, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset(pixels, bits, **tags).save_as(path, enforce_file_format=True)
    return path


def record(number, label, group, site="a", split=None, source=0):
    """An image that has no file."""
    info = ImageInfo(f"{number}", f"{number:08}", "PNG", 8, 8, False, None)
    return Image(Path(f"{number}.png"), info, str(label), label, source, site, None, split, group)


def surveyed(*paths, strict=True, **settings):
    chosen = InspectSettings(**{"find_copies": False} | settings)
    return survey(paths, chosen, Cache(), [], 2, strict=strict)


def labels_of(*paths, **settings):
    return {image.path.name: image.label for image in surveyed(*paths, **settings).images}


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def command(*arguments, **settings):
    flags = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        is_switch = isinstance(value, bool)
        flags += [f"--{'' if value else 'no-'}{flag}"] if is_switch else [f"--{flag}", value]
    return [sys.executable, "-m", "oncofed", *map(str, [*arguments, *flags])]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=240):
    """Its first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def stopped_after(process):
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def in_this_process(*arguments, **settings):
    """Runs a command without the seconds that a new process takes to import torch."""
    app(command(*arguments, **settings)[3:], standalone_mode=False)


def oncofed_cli(*arguments, **settings):
    return subprocess.run(command(*arguments, **settings), capture_output=True, encoding="utf-8")


def clinic(root, seed=0, patients=20):
    """A table of two views of both sides. The left of every other patient has cancer.

    The images show it only faintly, and `marker` plainly, where it is not blank.
    """
    random, lines = np.random.default_rng(seed), ["path,label,patient,side,marker,scanner"]
    for number in range(4 * patients):
        patient, side = number // 4, "LR"[number // 2 % 2]
        label = int(side == "L" and patient % 2)
        save(root / f"{number}.png", texture([seed, number], blur=1 - 0.01 * label))
        marker = f"{500 + 30 * label + 6 * random.normal():.1f}" if number % 11 else "NA"
        scanner = "old" if patient == 0 else "AB"[patient // 2 % 2]
        lines.append(f"{number}.png,{label},{seed}-{patient},{side},{marker},{scanner}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


def total_of(parts):
    """Of sites' sums."""
    first, *rest = parts
    return {name: sum((part[name] for part in rest), array) for name, array in first.items()}
