"""What a model of lesions adds to predictions: each film's mark, and each breast's score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oncofed.base.events import log
from oncofed.base.grouping import gather
from oncofed.data.columns.breasts import BREAST, Film, breasts_in
from oncofed.data.decoding.decoded import Decoded
from oncofed.data.images.breast import Window, breast_in
from oncofed.data.images.prepare import thumbnail
from oncofed.data.images.preview import overlay_name, write_png
from oncofed.data.records import Cells
from oncofed.data.sources.patients import normalise_patient_id
from oncofed.inference.loaded import LoadedModel, Prediction
from oncofed.modalities.marks import attention_on, marks_on, with_marks
from oncofed.models.classifier import LesionClassifier
from oncofed.targets.units import pooled_probability


@dataclass(frozen=True)
class WholeFilm:
    """A mammogram before cropping, with the window that maps a mark back onto it."""

    film: Film
    thumbnail: np.ndarray
    window: Window
    shape: tuple[int, ...]

    @classmethod
    def of(cls, decoded: Decoded, row: Prediction, cells: Cells, *, crops: bool) -> "WholeFilm":
        patient = row.patient and (row.source, normalise_patient_id(row.patient))
        return cls(
            Film.of(patient, decoded.study, row.path, cells, decoded.position),
            thumbnail(decoded.pixels),
            breast_in(decoded.pixels)[1] if crops else Window(),
            decoded.pixels.shape,
        )


def with_mark(
    loaded: LoadedModel,
    row: Prediction,
    pixels: np.ndarray,
    patches: np.ndarray,
    whole: WholeFilm,
    maps: Path | None,
) -> Prediction:
    """Adds a scored film's mark. maps: a folder for its picture."""
    model = loaded.classifier
    assert isinstance(model, LesionClassifier)
    attention = attention_on(model, patches)
    for place in marks_on(attention)[:1]:
        x, y = whole.window.in_file(*place)
        row = replace(row, mark_x=int(x * whole.shape[1]), mark_y=int(y * whole.shape[0]))
    if maps:
        picture = with_marks(whole.thumbnail, whole.window, pixels, attention)
        write_png(picture, path := maps / overlay_name(row.path))
        row = replace(row, explanation=path)
    return row


def with_breasts(
    loaded: LoadedModel, rows: Sequence[Prediction], films: dict[int, Film]
) -> list[Prediction]:
    """Adds each breast's pooled score to the rows of its films. films: by their row's index."""
    scored, metadata = list(rows), loaded.metadata
    if metadata.classes:
        return scored
    rule = metadata.unit_rule([BREAST])
    pooling, threshold = (rule.pooling, rule.threshold) if rule else ("mean", metadata.threshold)
    names = dict(zip(films, breasts_in(list(films.values())), strict=True))
    known = [i for i in films if names[i] and not rows[i].problem]
    if len(films) > 1 and not known:
        log.warning(
            "No breast is scored, since no film has both a patient and a side. Give a table with "
            "the columns patient and laterality, or --patient-pattern."
        )
    for (_, name), places in gather(known, lambda i: (films[i].patient, names[i])).items():
        pooled_score = pooled_probability(np.array([rows[i].probability for i in places]), pooling)
        for i in places:
            row = replace(rows[i], breast=name, breast_probability=pooled_score)
            scored[i] = replace(row, breast_predicted=int(pooled_score >= threshold))
    return scored
