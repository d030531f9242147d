"""Small slides and feature files, with known answers."""

import cv2
import h5py
import numpy as np
import tifffile
import torch

SIDE, MICRONS = 64, 128  # of a tile, in pixels and in micrometres
TILED = {"tile_microns": MICRONS}
GLASS = (243, 242, 244)
NAMES = ("clear", "papillary", "chromophobe")


def tissue(seed, is_cancer=False):
    """Pink, or purple with a finer grain."""
    field = np.random.default_rng(seed).standard_normal((SIDE, SIDE))
    field = cv2.GaussianBlur(field, (0, 0), 0.8 if is_cancer else 3)
    colour = (140, 80, 160) if is_cancer else (225, 150, 190)
    return (colour + 14 * field[..., None] / field.std()).clip(0, 255).astype(np.uint8)


def picture(plan, seed=0):
    """plan: rows of letters. n is normal, C cancer, . glass, and g, b, r and k are a pen's ink."""
    flat = {
        ".": GLASS,
        "g": (40, 140, 90),
        "b": (30, 60, 180),
        "r": (215, 30, 40),
        "k": (35, 35, 40),
    }

    def tile(letter, *place):
        if letter in flat:
            return np.full((SIDE, SIDE, 3), flat[letter], np.uint8)
        return tissue([seed, *place], letter == "C")

    return np.vstack(
        [np.hstack([tile(c, y, x) for x, c in enumerate(row)]) for y, row in enumerate(plan)]
    )


def slide(path, plan, seed=0, microns_per_pixel=MICRONS / SIDE, zoom=1, label=None):
    """A pyramidal TIFF, or an SVS if the path says so. zoom: as by a finer scanner."""
    pixels = picture(plan, seed).repeat(zoom, axis=0).repeat(zoom, axis=1)
    options = {"tile": (64, 64), "compression": "zlib", "photometric": "rgb", "metadata": None}
    if path.suffix == ".svs":
        stated = f"|MPP = {microns_per_pixel / zoom}" if microns_per_pixel else ""
        options["description"] = f"Aperio Image Library\n{stated}"
    elif microns_per_pixel:
        options |= {
            "resolution": (1e4 * zoom / microns_per_pixel,) * 2,
            "resolutionunit": "CENTIMETER",
        }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, **options)
        if label is not None:
            file.write(pixels[::8, ::8], description="Aperio\nthumbnail", metadata=None)
        half = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        file.write(half, subfiletype=1, **options)
        if label is not None:
            file.write(label, subfiletype=1, description="Aperio\nlabel 64x64", metadata=None)
    return path


def plan_of(seed, cancers):
    letters = np.array(list("C" * cancers + "n" * (12 - cancers) + "." * 8))
    return ["".join(row) for row in np.random.default_rng(seed).permutation(letters).reshape(4, 5)]


def slide_folders(root, seed=0, each=8):
    for name, cancers in (("benign", 0), ("malignant", 3)):
        for number in range(each):
            key = 1000 * seed + 100 * cancers + number
            slide(root / name / f"{name[0]}{number}.tiff", plan_of(key, cancers), key)
    return root


def write_features(path, matrix, key="features", coords=None, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, matrix)
    elif path.suffix == ".pt":
        torch.save(torch.from_numpy(matrix), path)
    else:
        with h5py.File(path, "w") as file:
            file[key] = matrix
            file.attrs.update(attributes)
            if coords is not None:
                file["coords"] = coords
    return path


def bag(seed, label, width=12, tiles=None, strength=1.5):
    """A third of its tiles stand out along the feature of its class."""
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(tiles or random.integers(9, 30), width))
    matrix[: len(matrix) // 3, label] += 3 * strength
    return (matrix + 3 * np.sin(np.arange(width))).astype(np.float32)


def bag_table(
    root, counts, seed=0, suffix=".npy", names=NAMES, width=12, strength=1.5, **attributes
):
    """counts: of each class."""
    lines = ["path,label,patient,age,ward"]
    for label, count in enumerate(counts):
        for number in range(count):
            matrix = bag([seed, label, number], label, width, strength=strength)
            path = write_features(root / f"{label}-{number}{suffix}", matrix, **attributes)
            patient = f"{seed}-{label}-{number - (number == 1)}"
            lines.append(
                f"{path.name},{names[label]},{patient},{40 + number + 3 * label},{'AB'[number % 2]}"
            )
    (root / "labels.csv").write_text("\n".join(lines), "utf-8")
    return root / "labels.csv"
