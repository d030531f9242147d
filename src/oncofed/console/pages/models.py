"""A finished model: what it is, its mistakes, and its use on other images."""

import re
import threading
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from starlette.responses import FileResponse, Response

from oncofed.base.commands import words_of
from oncofed.base.errors import OncofedError
from oncofed.base.files import rows_in, unescape_formula
from oncofed.base.settings import Names, Settings
from oncofed.console.forms import Form
from oncofed.console.visit import Page, Visit, address, go_to, picture
from oncofed.console.workspace import NotHereError
from oncofed.data.images.preview import small_picture
from oncofed.data.sources.listing import IMAGE_SUFFIXES, RUN_MARK, SLIDE_SUFFIXES
from oncofed.inference.mistakes import Mistake, mistakes_of
from oncofed.runs import folder as files
from oncofed.runs.results import read_results
from oncofed.study.checking import checked
from oncofed.study.settings import OF_EVALUATE, OF_PREDICT, EvaluateSettings, InferenceSettings
from oncofed.targets.classes import OF_CLASS

if TYPE_CHECKING:
    from oncofed.inference.loaded import LoadedModel

_A_PAGE, _SCORES, _MAPS = 12, "scores.csv", "maps"
_SHARE = r"\d(\.\d+)?(e-\d+)?"
_drawing = threading.Lock()  # one model runs at a time


class Prediction(Settings):
    images: Names = Field(title="Images to score", description="Folders, tables or single files.")
    explain: bool = Field(
        True,
        title="Draw heat maps",
        description="That can take many times as long as the scores.",
    )
    out: str = Field(description="A new folder, within the one that the console was opened on.")


class Evaluation(Settings):
    labelled: Names = Field(
        title="Labelled data",
        description="Folders of class folders, or tables, of patients that the model has not seen.",
    )


@dataclass(frozen=True)
class ScoredRow:
    """A row of the table that `predict` writes."""

    cells: dict[str, str]

    @property
    def path(self) -> Path:
        return Path(unescape_formula(self.cells["path"]))

    @property
    def picture(self) -> Path:
        """Its heat map, or else the image itself."""
        maps = (c for name, c in self.cells.items() if name.endswith("explanation") and c)
        return Path(next(maps, self.path))

    @property
    def has_picture(self) -> bool:
        return self.picture.suffix.lower() in IMAGE_SUFFIXES - SLIDE_SUFFIXES

    @property
    def scores(self) -> dict[str, str]:
        return {
            name.replace("_", " "): self._in_words(name, unescape_formula(cell))
            for name, cell in self.cells.items()
            if cell and not name.endswith(("path", "explanation"))
        }

    def _in_words(self, column: str, cell: str) -> str:
        outcome, is_a_call, _ = column.rpartition("predicted")
        if is_a_call and not any(name.startswith(outcome + OF_CLASS) for name in self.cells):
            return {"0": "negative", "1": "positive"}.get(cell, cell)
        is_a_score = "probability" in column or column.endswith("risk")
        return f"{float(cell):.3f}" if is_a_score and re.fullmatch(_SHARE, cell) else cell


def about(visit: Visit) -> Response:
    from oncofed.report.about_model import about_models  # which imports torch

    models = about_models(place := visit.place(RUN_MARK))
    words = words_of("inspect", visit.workspace.shown(place))
    return visit.page("model.html", models=models, words=words)


def mistakes(visit: Visit) -> Response:
    place, wanted = visit.place(RUN_MARK, files.PREDICTIONS), (visit["truth"], visit["site"])
    every = _mistakes(place)
    numbered = [
        (number, mistake)
        for number, mistake in enumerate(every)
        if wanted[0] in ("", mistake.truth) and wanted[1] in ("", mistake.site)
    ]
    page = visit.paged(numbered, _A_PAGE)
    example = next((mistake for _, mistake in page.items), None)
    shown = [visit.workspace.shown(p) for p in (example.model, example.path)] if example else []
    return visit.page(
        "mistakes.html",
        page=page,
        truths=Counter(mistake.truth for mistake in every),
        sites=Counter(mistake.site for mistake in every),
        has_pictures=not read_results(place / files.METRICS).data.bags,
        words=shown and words_of("predict", *shown, explain=_MAPS, out=_SCORES),
    )


def heat_map(visit: Visit) -> Response:
    from oncofed.inference.explanation import explanation_of  # which imports torch

    mistake = visit.item_of(_mistakes(visit.place(RUN_MARK, files.PREDICTIONS)))
    if not mistake.model.is_file():
        return picture(small_picture(mistake.path))
    with _drawing:
        loaded = _loaded(mistake.model, mistake.model.stat().st_mtime)
        return picture(explanation_of(loaded, mistake.path, mistake.toward))


def _mistakes(run: Path) -> list[Mistake]:
    return _mistakes_as_of(run, (run / files.PREDICTIONS).stat().st_mtime)


@lru_cache(4)
def _mistakes_as_of(run: Path, _changed: float) -> list[Mistake]:
    return mistakes_of(run)


@lru_cache(5)  # the usual number of folds
def _loaded(model: Path, _changed: float) -> "LoadedModel":
    from oncofed.inference.loaded import LoadedModel

    return LoadedModel(model, InferenceSettings())


def _scoring(visit: Visit) -> Form:
    name = visit.workspace.free_name(f"scores/{visit.place(RUN_MARK).name}")
    return Form(InferenceSettings, OF_PREDICT, Prediction, visit.sent or {"out": [name]})


def _testing(visit: Visit) -> Form:
    return Form(EvaluateSettings, OF_EVALUATE, Evaluation, visit.sent)


def _form_page(visit: Visit, template: str, form: Form, field: str) -> Response:
    visit.place(RUN_MARK)
    found = visit.workspace.data_in(visit.workspace.root)[:100]
    form = replace(form, blamed=field)
    return visit.page(template, form=form, suggestions=list(map(visit.workspace.shown, found)))


def score_form(visit: Visit) -> Response:
    return _form_page(visit, "score.html", visit.with_retry(_scoring(visit)), "images")


def score(visit: Visit) -> Response:
    form, run = _scoring(visit), visit.workspace.shown(visit.place(RUN_MARK))
    try:
        chosen = form.checked_arguments()
        checked(InferenceSettings, form.settings)
        try:
            out = visit.workspace.inside(chosen.out)
            if (out / _SCORES).exists():
                raise OncofedError("That folder already holds scores. Choose another name.")
        except OncofedError as error:
            return visit.page("score.html", form=form.with_error(error, "out"), suggestions=[])
        outputs = {"explain": f"{chosen.out}/{_MAPS}"} if chosen.explain else {}
        outputs["out"] = f"{chosen.out}/{_SCORES}"
        words = words_of("predict", run, *_paths(visit, chosen.images), **form.settings, **outputs)
        visit.start("predict", out, words, form=address("/run/score", at=visit["at"]))
    except OncofedError as error:
        return _form_page(visit, "score.html", form.with_error(error), "images")
    return go_to("/scores", at=chosen.out)


def scores(visit: Visit) -> Response:
    place = visit.workspace.inside(visit["at"])
    job, rows = visit.jobs.of("predict", place), _scores_in(place)
    if not (job or rows):
        raise NotHereError(f'"{visit["at"]}" holds no scores.')
    return visit.page(
        "scores.html",
        live=job and job.state == "running",
        job=job,
        page=visit.paged(list(enumerate(rows)), 2 * _A_PAGE),
    )


def scores_file(visit: Visit) -> Response:
    if (table := visit.place(_SCORES) / _SCORES).is_symlink():
        raise NotHereError(f'"{visit["at"]}" holds no scores.')
    return FileResponse(table, filename=_SCORES)


def scored_picture(visit: Visit) -> Response:
    return picture(small_picture(visit.item_of(_scores_in(visit.place(_SCORES))).picture))


def _scores_in(folder: Path) -> list[ScoredRow]:
    table = folder / _SCORES
    return _rows_as_of(table, table.stat().st_mtime) if table.is_file() else []


@lru_cache(2)
def _rows_as_of(table: Path, _changed: float) -> list[ScoredRow]:
    return [ScoredRow(row) for row in rows_in(table) if row.get("path")]


def evaluate_form(visit: Visit) -> Response:
    return _form_page(visit, "evaluate.html", visit.with_retry(_testing(visit)), "labelled")


def evaluate(visit: Visit) -> Response:
    form, place = _testing(visit), visit.place(RUN_MARK)
    try:
        data = _paths(visit, form.checked_arguments().labelled)
        checked(EvaluateSettings, form.settings)
        words = words_of("evaluate", visit.workspace.shown(place), *data, **form.settings)
        visit.start("evaluate", place, words, form=address("/run/evaluate", at=visit["at"]))
    except OncofedError as error:
        return _form_page(visit, "evaluate.html", form.with_error(error), "labelled")
    return go_to("/run", at=visit["at"])


def _paths(visit: Visit, texts: Names) -> list[str]:
    return [visit.workspace.shown(visit.workspace.existing(text)) for text in texts]


PAGES: dict[str, Page] = {
    "/run/model": about,
    "/run/mistakes": mistakes,
    "/run/heat-map": heat_map,
    "/run/score": score_form,
    "/run/evaluate": evaluate_form,
    "/scores": scores,
    "/scores/file": scores_file,
    "/scores/picture": scored_picture,
}
ACTIONS: dict[str, Page] = {"/run/score": score, "/run/evaluate": evaluate}
