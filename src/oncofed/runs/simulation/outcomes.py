"""Every prediction that a simulated run made of its test images, and the files that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from oncofed.data.records import Image
from oncofed.runs import folder as files
from oncofed.runs.evaluation.analyses import analysed
from oncofed.runs.evaluation.units import UnitPredictions
from oncofed.runs.folder import RunFolder
from oncofed.runs.partition import Partition
from oncofed.runs.predictions import ImagePredictions, read_image_predictions
from oncofed.runs.results.model import RunResults
from oncofed.study.analyses import AnalysisSettings


@dataclass
class RunPredictions:
    """The test predictions of a run's kept model, and of any others beside it."""

    kept: ImagePredictions
    last: ImagePredictions | None = None  # if another round was kept
    others: dict[str, ImagePredictions] = field(default_factory=dict)  # such as the baselines'
    units: UnitPredictions | None = None

    def write(self, folder: RunFolder) -> None:
        self.kept.write(folder / files.PREDICTIONS)
        if self.last:
            self.last.write(folder / files.LAST_PREDICTIONS)
        for name, tested in self.others.items():
            tested.write(folder / files.OTHER_PREDICTIONS / f"{name}.csv")
        if self.units:
            self.units.write(folder / files.UNIT_PREDICTIONS)

    @classmethod
    def read(cls, folder: RunFolder, images: Sequence[Image]) -> "RunPredictions":
        """Reads the predictions in a run's folder. images: those that the run tested."""
        last, others = folder / files.LAST_PREDICTIONS, folder / files.OTHER_PREDICTIONS
        return cls(
            read_image_predictions(folder / files.PREDICTIONS, images),
            read_image_predictions(last, images) if last.exists() else None,
            {
                path.stem: read_image_predictions(path, images)
                for path in sorted(others.glob("*.csv"))
            },
        )


def analysed_run(
    results: RunResults, settings: AnalysisSettings, tested: ImagePredictions, partition: Partition
) -> RunResults:
    cohort = partition.images
    if partition.study.cross_validates:
        cohort = [replace(image, split="test") for image in cohort]
    covariates = [covariate.column for covariate in partition.signature.covariates]
    return analysed(results, tested, cohort, settings, partition.study.seed, covariates)
