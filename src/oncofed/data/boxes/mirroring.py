"""Notices boxes that were drawn on mirrored copies of mammograms.

Masses and calcifications are brighter than most tissue, and than air. So a box's mirror image is
seldom the brighter of the two, unless that is where the lesion lies.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import binom

from oncofed.base.wording import counted, some_of, with_details
from oncofed.data.boxes.drawing import filled
from oncofed.data.images.breast import Window, with_dark_background
from oncofed.data.records import Box

_MAJORITY, _SIGNIFICANCE = 0.6, 0.002  # of the boxes, and the binomial test's p-value
_NULL_RATE = 0.3  # the share of true boxes that may gain anyway; in CBIS-DDSM it is about a tenth
_LEAST_GAIN = 5  # grey levels


@dataclass(frozen=True)
class Trial:
    """How much brighter a box's two mirror images are than the box itself."""

    path: Path
    chest_wall: str  # left or right, in the file
    gain_across: float  # in brightness
    gain_down: float


def trials_of(path: Path, boxes: set[Box], window: Window, pixels: np.ndarray) -> Iterator[Trial]:
    """Compares each box with its mirror images.

    pixels: the model's input, which shows that window of the file.
    """
    grey = with_dark_background(pixels)

    def brightness(box: Box) -> float:
        seen = window.seen(box)
        area = (seen.right - seen.left) * (seen.bottom - seen.top) * grey.size
        inside = grey[filled([box], window, grey.shape) > 0]
        return float(inside.sum() / max(area, inside.size, 1))  # beyond the window is air

    left, right = (half.mean() for half in np.array_split(grey, 2, axis=1))
    wall = "left" if (left >= right) == (window.width > 0) else "right"
    for box in boxes:
        across = Box(1 - box.right, box.top, 1 - box.left, box.bottom)
        down = Box(box.left, 1 - box.bottom, box.right, 1 - box.top)
        baseline = brightness(box)
        yield Trial(path, wall, brightness(across) - baseline, brightness(down) - baseline)


def warnings_of(trials: Sequence[Trial]) -> list[str]:
    """Returns at most one warning, for the first mirroring that most boxes would gain by."""
    by_wall = {wall: [t for t in trials if t.chest_wall == wall] for wall in ("left", "right")}
    across = {wall: _gainers({t: t.gain_across for t in by_wall[wall]}) for wall in by_wall}
    if walls := [wall for wall in across if across[wall]]:
        brighter, tried = ([t for wall in walls for t in by[wall]] for by in (across, by_wall))
        films = f" on films with the chest wall at the {walls[0]}" if len(walls) == 1 else ""
        how = "left to right. They may have been drawn on mirrored copies"
    elif brighter := _gainers({t: t.gain_down for t in trials}):
        films, tried = "", list(trials)
        how = "top to bottom. They may be measured from the bottom, or drawn on flipped copies"
    else:
        return []
    warning = (
        f"{len(brighter):,} of {counted(len(tried), 'box', 'boxes')}{films} would lie on brighter "
        f"tissue if mirrored {how}. Check them with `oncofed inspect --preview`."
    )
    return [with_details(warning, some_of(sorted({t.path.name for t in brighter}), 3))]


def _gainers(gains: Mapping[Trial, float]) -> list[Trial]:
    """Returns the trials that gain, if they are the majority, and more than chance would give."""
    gainers = [trial for trial, gain in gains.items() if gain > _LEAST_GAIN]
    is_sure = binom.sf(len(gainers) - 1, len(gains), _NULL_RATE) < _SIGNIFICANCE
    return gainers if is_sure and len(gainers) >= _MAJORITY * len(gains) else []
