"""Decides whether two images show the same piece of tissue.

Keypoints propose an affine map, since copies are stretched as well as turned and flipped. The
texture of the overlap then has to agree: keypoints alone are fooled by film labels and outlines.
"""

from typing import Literal

import cv2
import numpy as np

from oncofed.data.images.cache import Arrays
from oncofed.data.images.prepare import resize

SIDE = 224  # of the square on which images are compared
_KEYPOINTS = 250
_FEWEST_MATCHES = 5
_LEAST_OVERLAP = 0.5  # of one image's texture, for a copy
_LEAST_CORRELATION = 0.7
_FEWEST_PIXELS = 2000
_LEAST_OF_A_STRIP = 0.85  # the correlation that a smaller overlap needs
_LEAST_OF_A_SLIVER = 0.93
_LEAST_SHARED = 1 / 3  # of a strip; or for copies, of all texture in the field that both show
# A second photograph of one thing shows nearly the same field, but not the very same pixels.
_RETAKEN, _SAME_PIXELS = 0.9, 0.95
_LEAST_SHIFT = 3  # pixels of the square
_TOLERANCE = 0.03  # in a map's scale and angle
_LARGEST_ZOOM = 3.0
_UNIT = 40  # what one standard deviation of texture is stored as
# A SIFT descriptor is 4 × 4 cells of 8 directions. A mirror reverses its rows and directions.
MIRROR = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


def sketch(pixels: np.ndarray) -> Arrays:
    """Returns all that the search needs of an image. Brightness and contrast barely change it."""
    grey = resize(pixels, SIDE, SIDE)
    grey = (grey if grey.ndim == 2 else cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY)).astype(np.float32)
    detail, _ = _band_pass(grey, 0.8, 8)
    finder = cv2.SIFT.create(nfeatures=_KEYPOINTS, contrastThreshold=0.02)
    keypoints, descriptors = finder.detectAndCompute((detail + 128).astype(np.uint8), None)
    texture, has_texture = _band_pass(grey, 1.2, 4)
    if not keypoints:
        descriptors = np.zeros((0, 128))
    # Square roots make a dot product the Hellinger kernel, which matches better (RootSIFT).
    roots = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    return {
        "points": np.array([point.pt for point in keypoints], np.float32).reshape(-1, 2),
        "descriptors": np.minimum(roots * 512, 255).astype(np.uint8),
        "texture": texture.astype(np.int8),
        "has_texture": np.packbits(has_texture),
        "size": np.array(pixels.shape[1::-1]),
    }


def _band_pass(grey: np.ndarray, fine: float, coarse: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns band-passed detail with its local contrast normalised, and a mask of where any is."""
    band = cv2.GaussianBlur(grey, (0, 0), fine) - cv2.GaussianBlur(grey, (0, 0), coarse)
    local_rms = np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 6))
    return np.clip(_UNIT * band / (local_rms + 0.2), -127, 127), local_rms > 0.2


def unit_descriptors(sketch: Arrays) -> np.ndarray:
    return sketch["descriptors"].astype(np.float32) / 512


def relation_of(one: Arrays, other: Arrays) -> Literal["copies", "neighbours"] | None:
    """Says whether two images are one picture (copies), or overlapping fields (neighbours)."""
    if min(len(one["points"]), len(other["points"])) < _FEWEST_MATCHES:
        return None
    one_sift, other_sift = unit_descriptors(one), unit_descriptors(other)
    unmirrored = _matches(one_sift @ other_sift.T)
    for is_mirrored in (False, True):
        i, j = _matches(one_sift @ other_sift[:, MIRROR].T) if is_mirrored else unmirrored
        if len(i) < _FEWEST_MATCHES:
            continue
        affine, inliers = cv2.estimateAffine2D(
            one["points"][i], other["points"][j], ransacReprojThreshold=3, maxIters=300
        )
        if affine is None or inliers.sum() < _FEWEST_MATCHES or not _is_plausible(affine):
            continue
        share, correlation = _agreement(one, other, affine)
        if share >= _LEAST_OVERLAP and correlation >= _LEAST_CORRELATION:
            is_retaken = share > _RETAKEN and correlation < _SAME_PIXELS
            is_shifted = _is_a_shift(affine, one["size"], other["size"])
            return "neighbours" if is_shifted and not is_retaken else "copies"
    return "neighbours" if _share_a_strip(one, other, *unmirrored) else None


def _share_a_strip(one: Arrays, other: Arrays, i: np.ndarray, j: np.ndarray) -> bool:
    """Says whether a shift alone lays one on the other. A thin strip could not fix a freer map."""
    if len(i) < _FEWEST_MATCHES:
        return False
    scale = one["size"] / other["size"]
    shifts = other["points"][j] - scale * one["points"][i]
    agreeing = abs(shifts[:, None] - shifts).max(axis=2) < 1.5
    if (best := agreeing[agreeing.sum(axis=1).argmax()]).sum() < _FEWEST_MATCHES:
        return False
    affine = np.column_stack([np.diag(scale), np.median(shifts[best], axis=0)])
    share, correlation = _agreement(one, other, affine, is_a_strip=True)
    needed = _LEAST_OF_A_STRIP if share > 1 / 8 else _LEAST_OF_A_SLIVER
    return correlation >= needed and _is_a_shift(affine, one["size"], other["size"])


def share_a_texture(one: Arrays, other: Arrays) -> bool:
    """Says whether they are one picture as they lie, whatever has been drawn on either."""
    mask, other_mask = (np.unpackbits(s["has_texture"]).reshape(SIDE, SIDE) for s in (one, other))
    agreeing = (one["texture"] > 0) == (other["texture"] > 0)  # by chance, half
    return bool((both := (mask & other_mask) > 0).any() and agreeing[both].mean() >= 0.7)


def _is_a_shift(affine: np.ndarray, size: np.ndarray, other_size: np.ndarray) -> bool:
    """Says whether the map shifts the field of view, at one magnification, and perhaps flips it.

    Each picture must then show something that the other lacks. Sizes are (width, height).
    """
    linear = affine[:, :2] * other_size[:, None] / size  # in the files' own pixels
    is_upright = np.allclose(abs(linear), abs(linear).round(), atol=_TOLERANCE)
    if not (is_upright and abs(np.linalg.det(linear.round())) == 1):
        return False
    corners = affine @ np.array([[0, SIDE], [0, SIDE], [1, 1]])
    beyond = np.r_[-corners.min(axis=1), corners.max(axis=1) - SIDE]  # each of the other's edges
    return bool(beyond.max() > _LEAST_SHIFT and beyond.min() < -_LEAST_SHIFT)


def _matches(similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pairs of keypoints that pass Lowe's ratio test. Overwrites `similarity`."""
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


def _agreement(
    one: Arrays, other: Arrays, affine: np.ndarray, *, is_a_strip: bool = False
) -> tuple[float, float]:
    """Returns the share of the smaller texture that the map lays on the other, and the correlation.

    Both are zero where little but a film's label or a scale bar meets, in an empty background.
    """

    def warped(plane: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(plane, affine, (SIDE, SIDE), flags=cv2.INTER_NEAREST)

    mask, other_mask = (np.unpackbits(s["has_texture"]).reshape(SIDE, SIDE) for s in (one, other))
    overlap, field = np.logical_and(warped(mask), other_mask), warped(np.ones_like(mask))
    shown = field if is_a_strip else field & (warped(mask) | other_mask)
    smaller = min(mask.sum() * abs(np.linalg.det(affine[:, :2])), other_mask.sum())
    if overlap.sum() < max(_FEWEST_PIXELS, _LEAST_SHARED * shown.sum()):
        return 0.0, 0.0
    a = cv2.warpAffine(one["texture"].astype(np.float32), affine, (SIDE, SIDE))[overlap]
    b = other["texture"][overlap].astype(np.float32)
    return overlap.sum() / smaller, float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-9))
