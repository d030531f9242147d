"""Says what a stored model predicts, what it reads, and how well it did."""

from pathlib import Path

from oncofed.base.formats import Record
from oncofed.base.wording import counted, listed
from oncofed.data.sources.listing import RUN_MARK
from oncofed.inference.outcomes import runs_by_outcome
from oncofed.inference.site_models import SiteModels
from oncofed.models.file import Metadata, read_model
from oncofed.models.hub import names
from oncofed.report.overview import RunOverview, overview_of
from oncofed.report.run.external import evaluations_in
from oncofed.runs.folder import MODEL, RunFolder


class AboutModel(Record):
    """What `oncofed inspect MODEL --json` prints for each model."""

    file: str
    predicts: str
    classes: list[str]
    reads: str
    covariates: list[str]
    threshold: float | None
    role: str
    checks_inputs: bool
    synthetic: bool
    own_heads: list[str]
    test: RunOverview | None  # None for a file that is not a run's own shared model
    evaluations: list[RunOverview]

    @property
    def facts(self) -> dict[str, str]:
        """The description in words, by title."""
        columns = f", and the table's {listed(self.covariates)}" if self.covariates else ""
        external = (
            f"{e.data_in_words or 'real sites'}: {e.score_in_words}" for e in self.evaluations
        )
        withheld = ", a blurred one, or one unlike those of training" * self.checks_inputs
        facts = {
            "Task": self.predicts,
            "Reads": self.reads + columns,
            "Threshold": "" if self.threshold is None else f"{self.threshold:.3g}",
            "Made": self.role,
            "Sites with their own head": ", ".join(self.own_heads),
            "Makes no call on": f"a blank image{withheld}" * ("pixels" in self.reads),
            "How well": self._how_well,
            "On other data": "; ".join(external),
            "Alarms": " ".join(self.test.alarms if self.test else ()),
            "Caution": "It learnt from synthetic images, and knows nothing of real cancers."
            * self.synthetic,
        }
        return {title: text for title, text in facts.items() if text}

    @property
    def _how_well(self) -> str:
        if self.test and self.test.score:
            return f"{self.test.score_in_words}. {self.test.answer} {self.test.verdict}"
        return (
            "This file holds no scores. The report of the run that made it has them, and "
            "`oncofed evaluate` tests it on your own labelled images."
        )


def about_models(path: Path) -> list[AboutModel]:
    """Describes a model file, or a run's model. A run of several outcomes has one for each."""
    return list(map(_about, (runs_by_outcome(path) or {"": path}).values()))


def _about(path: Path) -> AboutModel:
    file = path / MODEL if path.is_dir() else path
    metadata, run = read_model(file)[1], RunFolder(file.parent)
    is_the_runs = file.name == MODEL and (run / RUN_MARK).exists()
    external = evaluations_in(run).folders if is_the_runs else []
    return AboutModel(
        file=str(file),
        predicts=metadata.signature.target.question,
        classes=list(metadata.signature.target.label_names),
        reads=_input_in_words(metadata),
        covariates=[covariate.column for covariate in metadata.covariates],
        threshold=None if metadata.classes else metadata.threshold,
        role=f"{metadata.role}, after {counted(metadata.round, 'round')} of training",
        checks_inputs=bool(metadata.input_check),
        synthetic=metadata.synthetic,
        own_heads=list(SiteModels.in_run(run.path).files) if is_the_runs else [],
        test=overview_of(run.path) if is_the_runs else None,
        evaluations=list(map(overview_of, external)),
    )


def _input_in_words(metadata: Metadata) -> str:
    if metadata.bags:
        return f"slides, as tiles with {metadata.bags}"
    preparation = metadata.preprocessing
    size = "{} × {} pixels".format(*preparation.width_and_height)
    cropped = ", cropped to the breast" * preparation.crop_breast
    return f"single images{cropped}, at {size}, through {names.shown(metadata.architecture.model)}"
