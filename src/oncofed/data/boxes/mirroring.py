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
from oncofed.data.images.breast import Window, with_dark_air
from oncofed.data.records import Box

_MOST, _BY_CHANCE = 0.6, 0.002  # of the boxes, and the binomial test's p-value
_OF_TRUE_BOXES = 0.3  # the share that may gain all the same; in CBIS-DDSM it is about a tenth
_CLEARLY = 5  # grey levels


@dataclass(frozen=True)
class Trial:
    """One box, against its two mirror images."""

    path: Path
    chest_wall: str  # left or right, in the file
    gain_across: float  # in brightness
    gain_down: float


def trials_of(path: Path, boxes: set[Box], window: Window, pixels: np.ndarray) -> Iterator[Trial]:
    """pixels: the model's input, which shows that window of the file."""
    grey = with_dark_air(pixels)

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
        own = brightness(box)
        yield Trial(path, wall, brightness(across) - own, brightness(down) - own)


def warnings_of(trials: Sequence[Trial]) -> list[str]:
    """At most one, for the first kind of mirroring that most boxes would gain by."""
    on = {wall: [t for t in trials if t.chest_wall == wall] for wall in ("left", "right")}
    across = {wall: _gainers({t: t.gain_across for t in held}) for wall, held in on.items()}
    if walls := [wall for wall in across if across[wall]]:
        odd, held = ([t for wall in walls for t in by[wall]] for by in (across, on))
        films = f" on films with the chest wall at the {walls[0]}" if len(walls) == 1 else ""
        how = "left to right. They may have been drawn on mirrored copies"
    elif odd := _gainers({t: t.gain_down for t in trials}):
        films, held = "", list(trials)
        how = "top to bottom. They may be measured from the bottom, or drawn on flipped copies"
    else:
        return []
    warning = (
        f"{len(odd):,} of {counted(len(held), 'box', 'boxes')}{films} would lie on brighter tissue "
        f"if mirrored {how}. Check them with `oncofed inspect --preview`."
    )
    return [with_details(warning, some_of(sorted({t.path.name for t in odd}), 3))]


def _gainers(gains: Mapping[Trial, float]) -> list[Trial]:
    """Those that gain, if they are most, and more than chance would make them."""
    gainers = [trial for trial, gain in gains.items() if gain > _CLEARLY]
    is_sure = binom.sf(len(gainers) - 1, len(gains), _OF_TRUE_BOXES) < _BY_CHANCE
    return gainers if is_sure and len(gainers) >= _MOST * len(gains) else []
