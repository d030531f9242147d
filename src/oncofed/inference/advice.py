"""Chooses the command that suits a survey, and says about how long it will take."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from oncofed.base.commands import as_typed, words_of
from oncofed.base.errors import OncofedError
from oncofed.base.formats import Record
from oncofed.base.timing import best_time
from oncofed.base.wording import counted, some_of
from oncofed.data.boxes.formats import read_box_file
from oncofed.data.checks.image_kind import ImageKind
from oncofed.data.records import BagInfo
from oncofed.data.settings import MOST_CLASSES
from oncofed.data.sources.labels import plain
from oncofed.data.survey import UNKNOWN, Survey
from oncofed.study.schema import SECTIONS, Study

_FOLDS, _SIMULATED_SITES = 5, 5
_OF_THE_WORK = {"method", "rounds", "patience", *SECTIONS["Model"], *SECTIONS["Training"]}
_GROUPS_A_SITE = 20  # the fewest to deal to each
_STARTUP_SECONDS = 15  # seconds to load PyTorch and the model, and to draw the report
_SECONDS_A_PIXEL = 1e-8  # to decode an image again, for another size


class Advice(Record):
    """What to run next."""

    modality: ImageKind
    command: str | None  # None while the labels are in doubt
    reasons: list[str]
    seconds: float | None = None  # on this machine's processor; None for a user's own study file
    seconds_a_model: float = 0  # the part of that which each fold and baseline takes
    settings: dict[str, Any] = Field({})  # that the command adds to the user's own

    def seconds_for(self, study: Study) -> float | None:
        """Returns the time of another design on the same data, if the model is still the usual."""
        changes_the_work = study.model_fields_set & _OF_THE_WORK or study.has_several_outcomes
        is_usual = study.rules.chooses_encoder and not (changes_the_work or study.leaves_sites_out)
        if self.seconds is None or not is_usual:
            return None
        more = _n_models(dict(study)) - _n_models(self.settings)
        return self.seconds + more * self.seconds_a_model


@dataclass(frozen=True)
class _Work:
    """What `train` will do with one kind of data, and the work that it takes.

    The work is in billions of a matrix product's multiply-adds: from the networks' sizes, with
    a few timed runs for the rest.
    """

    reason: str
    of_an_instance: float  # an image or a tile
    of_a_model: float  # for each example, in each fold and baseline


_WORK: dict[str, _Work] = {
    "mammograms": _Work(
        "These look like mammograms, so each is cropped to the breast. With --boxes FILE around "
        "the lesions, a model does clearly better.",
        16,
        1,
    ),
    "lesions": _Work("These look like mammograms, and boxes teach the model where to look.", 60, 1),
    "tiles": _Work("These look like tiles of stained tissue.", 4, 0.1),
    "slides": _Work(
        "These are whole slides. An encoder reads each tile once, and attention pools them.", 9, 0.5
    ),
    "features": _Work("These are slides' features, which attention pools.", 0.001, 0.5),
    "images": _Work(
        "These get the general model, as they look like neither mammograms nor tissue.", 3, 0.1
    ),
}


@dataclass
class _Plan:
    settings: dict[str, Any]
    reasons: list[str] = field(default_factory=list)

    def add(self, reason: str, **settings: Any) -> None:
        self.settings |= settings
        self.reasons.append(reason)


def advice_on(
    survey: Survey, modality: ImageKind, data: Sequence[Path], flags: Mapping[str, Any]
) -> Advice:
    """Chooses the `train` command. data, flags: as the user typed them; it keeps both."""
    plan = _Plan({name: value for name, value in flags.items() if value is not None})
    flags_given = set(plan.settings)
    if len(survey.sources) < len(data) or not _settle_labels(plan, survey):
        doubt = "Mend what the warnings say of the labels, and inspect the data again."
        return Advice(modality=modality, command=None, reasons=[doubt])
    if unusable := len(survey.unusable):
        what = counted(unusable, "unusable file or row", "unusable files or rows")
        plan.add(f"It goes on without {what}: better, mend that first.", skip_unreadable=True)
    times = {"seconds": None}
    if "config" not in plan.settings:
        if modality == "mammograms" and "boxes" not in plan.settings:
            _add_boxes(plan, survey)
        has_boxes = modality == "mammograms" and "boxes" in plan.settings
        work = _WORK["lesions" if has_boxes else modality]
        plan.reasons.insert(0, work.reason)
        _add_design(plan, survey)
        times = _times(survey, work, plan.settings)
    return Advice(
        modality=modality,
        command=as_typed(words_of("train", *data, **plan.settings, out=_new_run())),
        settings={name: plan.settings[name] for name in plan.settings.keys() - flags_given},
        reasons=plan.reasons,
        **times,
    )


def _settle_labels(plan: _Plan, survey: Survey) -> bool:
    """Says whether the labels can be trained on, adding `--classes all` if that makes them so."""
    if not survey.questions:
        return len({image.label for image in survey.images}) > 1
    labels = {image.label for image in survey.images}
    names = {plain(image.class_name): image.class_name for image in survey.images}
    if survey.classes or {0, 1} <= labels or not 2 <= len(names) <= MOST_CLASSES:
        return False  # a misspelling, most likely
    unknown = sorted({image.class_name for image in survey.images if image.label == UNKNOWN})
    plan.add(
        f"The labels ({some_of(unknown)}) do not say cancer or not, so it tells the {len(names)} "
        "classes apart. For cancer against the rest, give --positive or --negative instead.",
        classes="all",
    )
    return not (plan.settings.get("positive") or plan.settings.get("negative"))


def _add_boxes(plan: _Plan, survey: Survey) -> None:
    """Adds the boxes of any table beside the images that has "box" in its name."""
    files = []
    for source in survey.sources:
        for table in sorted(source.folder.glob("*[Bb]ox*.*")):
            with suppress(OncofedError):
                files += [table] * bool(read_box_file(table).lesions)
    if files := list(dict.fromkeys(files)):
        plan.settings["boxes"] = list(map(str, files))


def _add_design(plan: _Plan, survey: Survey) -> None:
    """Adds the study design: simulated sites, baselines and folds."""
    sites = len({image.site for image in survey.images})
    groups = len({image.group for image in survey.images})
    if sites == 1 and (parts := min(_SIMULATED_SITES, groups // _GROUPS_A_SITE)) > 1:
        plan.add(
            f"There is one site, so --sites imitates {parts} hospitals. Leave it out for an "
            "ordinary model.",
            sites=parts,
        )
    if sites > 1:
        plan.add(f"Each of the {sites} sites also trains alone, to show who gains by joining.")
        plan.settings["baselines"] = True
    if any(image.split == "test" for image in survey.images):
        plan.add("It keeps the test split that the data gives.")
    elif groups >= 2 * _FOLDS:
        plan.add(
            "Five folds test every patient, which makes the scores more precise.", folds=_FOLDS
        )


def _times(survey: Survey, work: _Work, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of `Advice` that hold its time."""
    infos, rate = [image.info for image in survey.images], _multiply_add_rate()
    instances = sum(info.tiles if isinstance(info, BagInfo) else 1 for info in infos)
    pixels = 0 if survey.holds_bags else sum(info.width * info.height for info in infos)
    once = _STARTUP_SECONDS + _SECONDS_A_PIXEL * pixels + work.of_an_instance * instances / rate
    each = work.of_a_model * len(infos) / rate
    return {"seconds": once + _n_models(settings) * each, "seconds_a_model": each}


def _n_models(settings: Mapping[str, Any]) -> int:
    return 1 + ((settings.get("folds") or 1) - 1) * (1 + 2 * settings.get("baselines", 0))


def _multiply_add_rate() -> float:
    """Measures billions of multiply-adds a second, with NumPy since PyTorch is slow to load."""
    matrix = np.ones((1000, 1000), np.float32)  # whose square takes one billion
    return 1 / best_time(lambda: matrix @ matrix, 10)


def _new_run() -> str:
    names = ("runs/first" if number == 1 else f"runs/run-{number}" for number in count(1))
    return next(name for name in names if not Path(name).exists())
