"""A trained model put to use on images or slides without labels."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import PathLike, absolute
from oncofed.base.grouping import gather
from oncofed.base.outputs import prepare_folder
from oncofed.base.progress import announce, in_parallel
from oncofed.base.wording import counted, did_you_mean, some_of
from oncofed.data.checks.appearance import domain_shift_warning, measured, sample_of
from oncofed.data.columns.cells import column_of
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.heat import overlaid
from oncofed.data.images.pixels import MOST_DECODERS
from oncofed.data.images.prepare import as_rgb, prepare
from oncofed.data.images.preview import claim_folder, overlay_name, write_png
from oncofed.data.records import Cells, Entry
from oncofed.data.sources.patients import normalise_patient_id, patient_as_written
from oncofed.data.tables.columns import site_in
from oncofed.inference.given import Given, Predictions, each_given
from oncofed.inference.listing import entries_in
from oncofed.inference.loaded import SYNTHETIC, LoadedModel, Prediction
from oncofed.inference.mammograms import WholeFilm, with_breasts, with_mark
from oncofed.inference.site_models import SHARED, SiteModels
from oncofed.inference.slides import ListedExample, predict_slides
from oncofed.inference.withheld import alarm_on_shift, judged
from oncofed.modalities.features import of_pixels, patches_of_pixels, pooled
from oncofed.modalities.heat import heat_of
from oncofed.models.classifier import ImageClassifier, LesionClassifier
from oncofed.models.input_check import Problem
from oncofed.study.keywords import as_keywords
from oncofed.targets.contract import Target
from oncofed.training.hardware import using
from oncofed.training.learner import place
from oncofed.training.outputs import logits_from

_BATCH = 64  # images in memory at once
_NEVER_DICOM = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".webp", ".heic")


@dataclass(frozen=True)
class _ModelInput:
    row: Prediction
    pixels: np.ndarray
    covariates: np.ndarray
    whole: WholeFilm | None  # for a model of lesions


@dataclass
class _Seen:
    problems: list[Problem] = field(default_factory=list)
    places: list[Tensor] = field(default_factory=list)


class Model:
    """What `oncofed.load_model` returns."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._site_models = loaded, SiteModels.in_run(loaded.named)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that the model tells apart; empty if it tells cancer from the rest."""
        return self._loaded.metadata.classes

    @property
    def threshold(self) -> float | None:
        """Cancer is called at or above this probability. None for named classes."""
        return None if self.classes else self._loaded.metadata.threshold

    @property
    def target(self) -> Target:
        """The kind of outcome that it predicts, with that outcome's name."""
        return self._loaded.metadata.signature.target

    @property
    def example(self) -> str:
        """The word for what the model scores: "image" or "slide"."""
        return self._loaded.example

    @as_keywords()
    def predict(
        self,
        images: Any,
        explain: PathLike | None = None,
        *,
        needs_patients: bool = False,
    ) -> Predictions:
        """Scores image files, and the images in folders and tables, in the order given.

        A table may be a DataFrame, and an image may be a NumPy array or one of Pillow's.
        `explain` names a folder for a map of each. No image is cached.
        A model of slides takes slides or their features, and explains each by a heat map.
        A row whose site has a head of its own in the run's folder is scored by that head.
        `needs_patients` refuses, before any work, files of which none can have a patient.
        """
        maps = None if explain is None else absolute(explain)
        if maps:
            prepare_folder(maps, "--explain")
        with tempfile.TemporaryDirectory(prefix="oncofed-") as scratch:
            given = each_given(images, Path(scratch), self._loaded.settings.path_column)
            listed = self._listed(given, Path(scratch))
        if needs_patients and not any(self._may_have_a_patient(item.row) for item in listed):
            raise OncofedError(
                "--patients found no patient. Give a table with a patient column, or "
                "--patient-pattern."
            )
        by_owner = self._by_site_model(listed)
        if maps:
            claim_folder(maps, "--explain")
        if self._loaded.metadata.synthetic:
            log.warning(SYNTHETIC)
        rows: dict[int, Prediction] = {}
        for owner, group in by_owner.items():  # one site's model in memory at a time
            path, settings = self._site_models.files.get(owner or ""), self._loaded.settings
            model, whose = Model(LoadedModel(path, settings)) if path else self, ""
            if owner or len(by_owner) > 1:
                whose = f" of {owner}" if owner else " that the shared head scores"
                model._announce_head(owner)
            rows |= model._of_listed(group, maps, whose)
        return Predictions.of((rows[place] for place in sorted(rows)), self.target)

    def _announce_head(self, owner: str | None) -> None:
        if self.threshold is not None:
            head = f"the own head of {owner}" if owner else "the shared head"
            outcome = self.target.outcome_in_words
            announce(f"Under {head}, the threshold for {outcome} is {self.threshold:.3g}.")

    def _listed(self, items: Iterable[Given], scratch: Path) -> list[ListedExample]:
        """Lists every example before any work, since a pattern that misses one path is an error."""
        settings, listed = self._loaded.settings, list[ListedExample]()
        for given in items:
            item, rows = given.path, self._rows_of(given)
            if item.is_relative_to(scratch):  # which is gone by the time that a row is read
                item = Path(f"DataFrame-{item.parent.name}")
            for (entry, cells), values in zip(rows, self._covariates_in(item, rows), strict=True):
                row = Prediction(
                    entry.path,
                    None,
                    None,
                    patient=patient_as_written(entry, None, settings),
                    source=item if item != entry.path else None,
                    site=site_in(cells, settings) or None,
                )
                listed.append(ListedExample(len(listed), row, cells, values, given.in_memory))
        return listed

    def _rows_of(self, given: Given) -> list[tuple[Entry, Cells]]:
        if not given.in_memory:
            return entries_in(given.path, self._loaded.settings, reads_folders_table=True)
        if self._loaded.metadata.bags:
            raise OncofedError(
                "This model reads whole slides, and not an image in memory. Give the paths of "
                "slides, or of their features."
            )
        return [(Entry(given.path, ""), {})]

    def _may_have_a_patient(self, row: Prediction) -> bool:
        """Says whether the row has a patient or may be DICOM, which names one only once read."""
        return bool(row.patient) or not (
            self._loaded.metadata.bags or row.path.suffix.lower() in _NEVER_DICOM
        )

    def _by_site_model(self, listed: list[ListedExample]) -> dict[str | None, list[ListedExample]]:
        """Sorts the rows by the site whose own model scores them. None is the shared model."""
        models = self._site_models
        if not models.files or self._loaded.settings.ignores("site"):
            return {None: listed}
        if not (sites := {item.row.site: item.row.source for item in listed if item.row.site}):
            announce(
                "The model that all sites share scores these. To use the personal head of "
                f"{some_of(list(models.files))} instead, give a table with a site column, or that "
                "site's model file."
            )
            return {None: listed}
        owners = {site: models.owner_for(site, table) for site, table in sites.items()}
        if strangers := [s for s, owner in owners.items() if not (owner or models.trained(s))]:
            log.warning(
                f"The shared head scores {some_of(strangers)}, since this run has no head of "
                f"{'that name' if len(strangers) == 1 else 'those names'}."
                + did_you_mean(strangers[0], models.sites)
            )
        return {
            owner: [replace(item, row=replace(item.row, head=owner or SHARED)) for item in group]
            for owner, group in gather(listed, lambda item: owners.get(item.row.site or "")).items()
        }

    def _of_listed(
        self, listed: list[ListedExample], maps: Path | None, whose: str
    ) -> dict[int, Prediction]:
        """whose: words that tell these images from any others that were given."""
        if not isinstance(model := self._loaded.classifier, ImageClassifier):
            return predict_slides(self._loaded, listed, maps)
        rows = self._of_images(model, listed, maps, whose)
        return {item.place: row for item, row in zip(listed, rows, strict=True)}

    def _of_images(
        self, model: ImageClassifier, listed: list[ListedExample], maps: Path | None, whose: str
    ) -> list[Prediction]:
        settings = self._loaded.settings
        threads, rows = min(settings.reading_threads, MOST_DECODERS), list[Prediction]()
        sample, measures, films, seen = set(sample_of(len(listed))), [], {}, _Seen()
        with using(settings) as device, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # decoders remark on harmless oddities of headers
            place(model, device, fast_layers=settings.fast_layers, batch_size=settings.batch_size)
            read = in_parallel("Predicting", self._read, listed, threads)
            while batch := list(islice(read, _BATCH)):
                inputs = [item for item in batch if isinstance(item, _ModelInput)]
                scored = self._scored(model, inputs, maps, seen)
                for item in batch:
                    if not isinstance(item, _ModelInput):
                        rows.append(item)
                        continue
                    row = next(scored)
                    if len(rows) in sample and not row.withheld:  # which has its own message
                        measures.append(measured(item.pixels))
                    if item.whole:
                        films[len(rows)] = item.whole.film
                    rows.append(row)
        known = self._loaded.metadata.appearances
        subject = f"{'the' if whose else 'these'} {counted(len(rows), 'image')}{whose}"
        alarm = domain_shift_warning(np.array(measures), known, subject) if len(rows) > 1 else None
        check = self._loaded.metadata.input_check
        if alarm := alarm or alarm_on_shift(seen.problems, seen.places, check, subject):
            log.warning(alarm)
        return with_breasts(self._loaded, rows, films)

    def _scored(
        self, model: ImageClassifier, batch: list[_ModelInput], maps: Path | None, seen: _Seen
    ) -> Iterator[Prediction]:
        """Scores images that were read. seen: to which it adds how they compare with training."""
        loaded, has_finder = self._loaded, isinstance(model, LesionClassifier)
        for items in ([item] for item in batch) if has_finder else [batch] * bool(batch):
            pixels = np.stack([item.pixels for item in items])
            if isinstance(model, LesionClassifier):
                features = pooled(model, patches := patches_of_pixels(model, pixels))
            else:
                features = of_pixels(model, pixels)
            problems, places = judged(pixels, features, loaded.metadata.input_check)
            seen.problems += problems
            seen.places += places
            logits = logits_from(model, features, np.stack([item.covariates for item in items]))
            for item, logit, problem in zip(items, logits, problems, strict=True):
                row = loaded.scored(item.row, logit, problem)
                if item.whole and not row.problem:
                    row = with_mark(loaded, row, item.pixels, patches[0], item.whole, maps)
                elif maps and not row.problem:
                    row = self._explained(row, model, item.pixels, maps)
                yield row

    def _covariates_in(self, item: Path, rows: list[tuple[Entry, Cells]]) -> np.ndarray:
        """Returns the covariates as the model reads them, as (rows, covariates)."""
        columns = []
        for covariate in self._loaded.metadata.covariates:
            cells = column_of([row for _, row in rows], covariate.column)
            if None in cells and any(cell is not None for cell in cells):
                raise OncofedError(
                    f'This model reads "{covariate.column}" beside each {self.example}, and the '
                    f"table in {item} has no row for {rows[cells.index(None)][0].path.name}. Add "
                    "one, or give the table itself to score only its rows."
                )
            if None in cells:
                raise OncofedError(
                    f'This model reads "{covariate.column}" beside each {self.example}, and '
                    f"{item} has no such column. Give a table that has it; a cell may be blank."
                )
            names = [(row, f"{item}, {entry.path.name}") for entry, row in rows]
            values, remarks = covariate.values([cell or "" for cell in cells], names)
            columns.append(values)
            if blanks := sum(not cell for cell in cells):
                remarks.append(
                    f"The {covariate.column} of {counted(blanks, self.example)} is blank. The "
                    "model then goes by the training patients without one, who may be few."
                )
            for remark in remarks:
                log.warning(remark)
        matrix = np.array(columns, np.float32).reshape(len(columns), len(rows)).T
        for remark in self._loaded.far_covariates(matrix):
            log.warning(remark)
        return matrix

    def _read(self, listed: ListedExample) -> _ModelInput | Prediction:
        """Returns the model's input, or else the row with its problem."""
        row, preparation = listed.row, self._loaded.metadata.preprocessing
        try:
            decoded = listed.in_memory or decode(row.path)
        except UnreadableError as error:
            return replace(row, problem=str(error))
        patient = patient_as_written(
            Entry(row.path, "", row.patient), decoded.patient, self._loaded.settings
        )
        row, whole = replace(row, patient=patient if normalise_patient_id(patient) else None), None
        if isinstance(self._loaded.classifier, LesionClassifier):
            whole = WholeFilm.of(decoded, row, listed.cells, crops=preparation.crop_breast)
        return _ModelInput(
            row, as_rgb(prepare(decoded.pixels, preparation)), listed.covariates, whole
        )

    def _explained(
        self, row: Prediction, model: ImageClassifier, pixels: np.ndarray, folder: Path
    ) -> Prediction:
        if (heat := heat_of(model, pixels, self._loaded.toward(row))) is None:
            raise OncofedError(
                f"{self._loaded.metadata.architecture.model} has no feature maps for --explain to "
                "draw. Leave it out."
            )
        write_png(
            np.hstack([pixels, overlaid(pixels, heat)]), path := folder / overlay_name(row.path)
        )
        return replace(row, explanation=path)
