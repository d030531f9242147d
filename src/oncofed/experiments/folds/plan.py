"""Lists the runs of a cross-validation.

Leaving sites out also runs folds by patient. Every image is then scored both by a model that
trained at its site and by one that did not, and the difference is the drop at an unseen site.
A left-out site's model is calibrated to the other sites' cancer rate. So where rates differ, the
AUC over all sites errs low, and the AUC within sites is the headline.
"""

from dataclasses import dataclass

from oncofed.data.records import Image
from oncofed.data.survey import Survey
from oncofed.runs import folder as files
from oncofed.runs.folder import RunFolder
from oncofed.runs.partition import Partition, partition
from oncofed.study.analyses import AnalysisSettings


@dataclass(frozen=True)
class FoldRun:
    """One fold, which is an ordinary run with a folder of its own."""

    place: str  # within the cross-validation's folder
    home: RunFolder
    dealt: Partition
    is_seen: bool  # one of the folds by patient that left-out sites are set against

    @property
    def tested(self) -> list[Image]:
        return [image for image in self.dealt.images if image.split == "test"]

    def is_finished(self) -> bool:
        """Says whether the fold is finished. Refuses a folder that holds another run."""
        self.home.check(self.dealt.study, self.dealt.fingerprint())
        return self.home.finished(self.dealt.study) is not None


def runs_of(
    whole: Partition, survey: Survey, folder: RunFolder, threads: int | None
) -> list[FoldRun]:
    study = whole.study
    # A fold's few images are not worth analysing by themselves.
    shared = dict(AnalysisSettings()) | {"threads": threads}

    def run(name: str, *, is_seen: bool, **changes: object) -> FoldRun:
        place, of_fold = f"{files.FOLDS}/{name}", study.model_copy(update=shared | changes)
        return FoldRun(place, RunFolder(folder / place), partition(of_fold, survey), is_seen)

    folds = max(image.fold for image in whole.images)
    runs = [run(str(fold), is_seen=False, fold=fold) for fold in range(1, folds + 1)]
    if study.leaves_sites_out:
        folds = min(study.folds_by_patient, len({image.group for image in whole.images}))
        plain = {"folds": folds, "unit": (), "report_images": False}
        runs += [run(f"seen-{n}", is_seen=True, fold=n, **plain) for n in range(1, folds + 1)]
    return runs
