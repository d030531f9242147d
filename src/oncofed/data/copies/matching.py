"""Decides whether two images show the same piece of tissue.

Keypoints propose an affine map, since copies are stretched as well as turned and flipped. The
texture of the overlap then has to agree: keypoints alone are fooled by film labels and outlines.
"""

import cv2
import numpy as np

from oncofed.data.images.cache import Arrays
from oncofed.data.images.prepare import resize

SIDE = 224  # of the square on which images are compared
_KEYPOINTS = 250
_FEWEST_MATCHES = 5
_LEAST_OVERLAP = 0.5  # of one image's texture; less is a neighbouring field, not a copy
_LEAST_CORRELATION = 0.7
_FEWEST_PIXELS = 2000
_LARGEST_ZOOM = 3.0
_UNIT = 40  # what one standard deviation of texture is stored as
# A SIFT descriptor is 4 × 4 cells of 8 directions. A mirror reverses its rows and directions.
MIRROR = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


def sketch(pixels: np.ndarray) -> Arrays:
    """All that the search needs of one image. It barely changes with brightness or contrast."""
    grey = resize(pixels, SIDE, SIDE)
    grey = (grey if grey.ndim == 2 else cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY)).astype(np.float32)
    detail, _ = _band(grey, 0.8, 8)
    finder = cv2.SIFT.create(nfeatures=_KEYPOINTS, contrastThreshold=0.02)
    keypoints, descriptors = finder.detectAndCompute((detail + 128).astype(np.uint8), None)
    texture, has_texture = _band(grey, 1.2, 4)
    if not keypoints:
        descriptors = np.zeros((0, 128))
    # Square roots make a dot product the Hellinger kernel, which matches better (RootSIFT).
    roots = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    return {
        "points": np.array([point.pt for point in keypoints], np.float32).reshape(-1, 2),
        "descriptors": np.minimum(roots * 512, 255).astype(np.uint8),
        "texture": texture.astype(np.int8),
        "has_texture": np.packbits(has_texture),
    }


def _band(grey: np.ndarray, fine: float, coarse: float) -> tuple[np.ndarray, np.ndarray]:
    """Detail between two scales at one strength everywhere, and where there is any."""
    band = cv2.GaussianBlur(grey, (0, 0), fine) - cv2.GaussianBlur(grey, (0, 0), coarse)
    strength = np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 6))
    return np.clip(_UNIT * band / (strength + 0.2), -127, 127), strength > 0.2


def unit_descriptors(sketch: Arrays) -> np.ndarray:
    return sketch["descriptors"].astype(np.float32) / 512


def are_copies(one: Arrays, other: Arrays) -> bool:
    return agreement(one, other) >= _LEAST_CORRELATION


def agreement(one: Arrays, other: Arrays) -> float:
    """The correlation of the two textures under the best map found, or 0 without one."""
    if min(len(one["points"]), len(other["points"])) < _FEWEST_MATCHES:
        return 0.0
    ours, theirs = unit_descriptors(one), unit_descriptors(other)
    best = 0.0
    for descriptors in (theirs, theirs[:, MIRROR]):
        i, j = _matches(ours @ descriptors.T)
        if len(i) < _FEWEST_MATCHES:
            continue
        affine, inliers = cv2.estimateAffine2D(
            one["points"][i], other["points"][j], ransacReprojThreshold=3, maxIters=300
        )
        if affine is not None and inliers.sum() >= _FEWEST_MATCHES and _is_plausible(affine):
            best = max(best, _correlation(one, other, affine))
    return best


def _matches(similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of keypoints that pass Lowe's ratio test. Overwrites `similarity`."""
    rows, nearest = np.arange(len(similarity)), similarity.argmax(axis=1)
    closest = 1 - similarity[rows, nearest]
    similarity[rows, nearest] = -1
    is_clear = closest < 0.8**2 * (1 - similarity.max(axis=1))
    return rows[is_clear], nearest[is_clear]


def _is_plausible(affine: np.ndarray) -> bool:
    if not np.isfinite(affine).all():
        return False
    stretches = np.linalg.svd(affine[:, :2], compute_uv=False)
    return bool(stretches[0] < _LARGEST_ZOOM and stretches[1] > 1 / _LARGEST_ZOOM)


def _correlation(one: Arrays, other: Arrays, affine: np.ndarray) -> float:
    ours, theirs = (np.unpackbits(s["has_texture"]).reshape(SIDE, SIDE) for s in (one, other))
    moved = cv2.warpAffine(ours, affine, (SIDE, SIDE), flags=cv2.INTER_NEAREST)
    overlap = np.logical_and(moved, theirs)
    smaller = min(ours.sum() * abs(np.linalg.det(affine[:, :2])), theirs.sum())
    if overlap.sum() < max(_LEAST_OVERLAP * smaller, _FEWEST_PIXELS):
        return 0.0
    a = cv2.warpAffine(one["texture"].astype(np.float32), affine, (SIDE, SIDE))[overlap]
    b = other["texture"][overlap].astype(np.float32)
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-9))
