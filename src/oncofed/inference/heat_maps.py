"""Shows which tiles a slide's score came from: as a table, as a picture, and for QuPath."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from oncofed.base.files import write_csv, write_text
from oncofed.data.images.heat import colours_of, overlaid
from oncofed.data.images.preview import overlay_name, write_png
from oncofed.data.records import BagInfo
from oncofed.data.slides import feature_files
from oncofed.data.slides.feature_files import Positions

_LONGEST_SIDE, _MOST_CELL = 2048, 32  # pixels


def write_heat_map(
    folder: Path,
    slide: Path,
    info: BagInfo,
    attention: np.ndarray,
    evidence: np.ndarray,
    toward: str,
    thumbnail: np.ndarray | None = None,
    names: list[str] | None = None,
) -> Path:
    """Returns the picture, or the table if the tiles have no positions. names: of their files.

    The slide's own evidence is the sum of attention × evidence, and the heat is each tile's part of
    that. Attention alone would also light up the tiles that speak against the class.
    """
    assert info.features
    with feature_files.opened(info.features) as file:
        positions = file.positions()
    heat = (attention * evidence).clip(0)
    heat /= heat.max() or 1
    measures = {"attention": attention, "evidence": evidence, "heat": heat}
    picture = folder / overlay_name(slide)
    columns: dict[str, Sequence[object]] = {"tile": names or range(len(heat))}
    if positions:
        columns |= dict(zip("xy", positions.corners.T.tolist(), strict=True))
    columns |= {name: values.tolist() for name, values in measures.items()}
    write_csv(
        table := picture.with_suffix(".csv"), list(columns), zip(*columns.values(), strict=True)
    )
    if not positions:
        return table
    if positions.is_in_pixels:
        write_text(picture.with_suffix(".geojson"), _geojson(positions, measures, toward))
    write_png(_drawn(positions, heat, thumbnail, info), picture)
    return picture


def _drawn(
    positions: Positions, heat: np.ndarray, thumbnail: np.ndarray | None, info: BagInfo
) -> np.ndarray:
    """Draws the thumbnail beside its heat map. Without one, the tiles are grey squares."""
    corners, side = positions.corners, positions.side
    if thumbnail is None:
        corners = corners - corners.min(axis=0)
        scale = min(_MOST_CELL / side, _LONGEST_SIDE / (corners.max() + side))
        width, height = np.ceil(scale * (corners.max(axis=0) + side)).astype(int)
        canvas = np.full((height, width, 3), 255, np.uint8)
    else:  # which shows whole tiles only
        scale, canvas = thumbnail.shape[1] / (info.width // side * side), thumbnail
    spread = np.zeros(canvas.shape[:2], np.float32)
    starts, ends = (np.rint(scale * points).astype(int) for points in (corners, corners + side))
    for tile in np.argsort(heat):
        box = starts[tile].tolist(), np.maximum(ends[tile] - 1, starts[tile]).tolist()
        cv2.rectangle(spread, *box, float(heat[tile]), cv2.FILLED)
        if thumbnail is None:
            cv2.rectangle(canvas, *box, (200, 200, 200), cv2.FILLED)
    drawn = overlaid(canvas, spread)
    return drawn if thumbnail is None else np.hstack([canvas, drawn])


def _geojson(positions: Positions, measures: dict[str, np.ndarray], toward: str) -> str:
    """Returns the tiles as GeoJSON, in pixels of the slide's finest level, as QuPath expects."""
    square = positions.side * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    colours = colours_of(measures["heat"][None])[0].tolist()
    titles = {"attention": "Attention", "evidence": f"Evidence for {toward}", "heat": "Heat"}
    tiles = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [(corner + square).tolist()]},
            "properties": {
                "objectType": "tile",
                "color": colours[tile],
                "measurements": {titles[name]: float(v[tile]) for name, v in measures.items()},
            },
        }
        for tile, corner in enumerate(positions.corners)
    ]
    return json.dumps({"type": "FeatureCollection", "features": tiles})
