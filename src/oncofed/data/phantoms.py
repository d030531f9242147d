"""Draws synthetic, mammogram-like images for the demo. No patient is behind any of them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from oncofed.base.files import write_bytes, write_csv
from oncofed.base.seeds import stream

SIDE = 160
_MARK = ".oncofed-synthetic"  # a marker file beside the images
_TEST_PATIENTS = 80  # at each hospital, half with cancer: enough to show a federation's gain
_Y, _X = np.mgrid[:SIDE, :SIDE] / SIDE


@dataclass(frozen=True)
class Hospital:
    """A synthetic site: its size, its cancer rate and how its scanner renders images."""

    patients: int  # to train and validate on
    cancer_rate: float
    gamma: float
    blur: float  # pixels
    noise: float  # of full scale


HOSPITALS = {
    "synthetic-city": Hospital(patients=80, cancer_rate=0.30, gamma=1.0, blur=0.5, noise=0.01),
    "synthetic-cancer-centre": Hospital(40, 0.55, gamma=1.3, blur=0.4, noise=0.01),
    "synthetic-screening": Hospital(90, 0.12, gamma=0.8, blur=0.6, noise=0.015),
    "synthetic-rural": Hospital(16, 0.25, gamma=0.7, blur=1.0, noise=0.02),
    "synthetic-old-scanner": Hospital(24, 0.35, gamma=1.1, blur=0.7, noise=0.04),
}


def draw_hospitals(folder: Path) -> list[Path]:
    """Writes each hospital's images, and returns their label tables."""
    tables = []
    for name, hospital in HOSPITALS.items():
        tables.append(table := folder / name / "labels.csv")
        if table.exists():
            continue
        rows = []
        for patient in range(hospital.patients + _TEST_PATIENTS):
            has_cancer = patient < hospital.cancer_rate * hospital.patients
            split, views = "train", [1, 2]
            if patient >= hospital.patients:
                has_cancer, split, views = patient % 2 == 0, "test", [1]
            for view in views:
                path = f"images/synthetic-{patient:03}-{view}.png"
                pixels = phantom(hospital, has_cancer, stream(0, name, patient, view))[0]
                encoded = cv2.imencode(".png", pixels)[1].tobytes()
                write_bytes(table.parent / path, encoded, durable=False)
                label = "malignant" if has_cancer else "benign"
                rows.append((path, label, f"{name}-{patient}", split))
        write_bytes(table.parent / "images" / _MARK)
        write_csv(table, ("path", "label", "patient", "split"), rows)
    return tables


def holds_phantoms(folder: Path) -> bool:
    return (folder / _MARK).exists()


def phantom(
    hospital: Hospital, has_cancer: bool, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a synthetic breast, and each pixel's distance from its lesion in image widths.

    A cancer is a spiky mass; some benign ones have a smooth cyst.
    """
    reach, half_height = random.uniform(0.7, 0.95), random.uniform(0.4, 0.49)
    thickness = np.clip(1 - (_X / reach) ** 2 - ((_Y - 0.5) / half_height) ** 2, 0, 1) ** 0.3
    tissue = 0.4 + 0.05 * _clouds(6, random) + 0.02 * _clouds(1.5, random)
    x, y = reach * random.uniform(0.2, 0.6), 0.5 + half_height * random.uniform(-0.45, 0.45)
    distance, angle = np.hypot(_X - x, _Y - y), np.arctan2(_Y - y, _X - x)
    radius = random.uniform(0.035, 0.06)
    if has_cancer:
        spikes = np.cos(random.integers(7, 12) * angle + random.uniform(0, 7)).clip(0) ** 2
        tissue += random.uniform(0.1, 0.35) * np.exp(-((distance / radius / (1 + spikes)) ** 2))
    elif random.random() < 0.4:
        tissue += random.uniform(0.05, 0.15) * np.exp(-((distance / radius) ** 4))
    image = cv2.GaussianBlur(
        (tissue * thickness).clip(0, 1) ** hospital.gamma, (0, 0), hospital.blur
    )
    image = image + hospital.noise * random.standard_normal(image.shape)
    side = random.choice([-1, 1])
    return (image[:, ::side].clip(0, 1) * 255).astype(np.uint8), distance[:, ::side]


def _clouds(size: float, random: np.random.Generator) -> np.ndarray:
    field = cv2.GaussianBlur(random.standard_normal((SIDE, SIDE)), (0, 0), size)
    return field / field.std()
