"""What a real site keeps of a study: the final model, and a report on its own test images."""

import shutil
from dataclasses import dataclass

from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.base.tensors import Tensors
from oncofed.federation.model_roles import Role
from oncofed.federation.site.held_out import HeldOut
from oncofed.inference.evaluate import KnownPredictions, write_evaluation
from oncofed.inference.loaded import LoadedModel
from oncofed.models.file import Metadata, StoredModel, write_head, write_model
from oncofed.runs import folder as files
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.partition import Partition
from oncofed.study.analyses import UnitSettings
from oncofed.study.checking import checked
from oncofed.study.settings import EvaluateSettings, ReadingSettings

OWN_ALARM = "Only this site can see that."
_PERSONAL = "personal"
_UNPROTECTED = (
    "This report is the site's own, and exact. The study's masks and noise do not cover it, so "
    "sharing it, or any figure from it, falls outside their guarantee."
)


@dataclass(frozen=True)
class SiteResults:
    """Writes a site's own files of one run."""

    folder: RunFolder
    partition: Partition  # as the final model was trained on it
    held_out: HeldOut
    report: Report

    def keep(self, model: StoredModel, personal: StoredModel | None) -> None:
        """Stores the final models, each with a report."""
        self.store(self.folder, *model)
        self._score(self.folder, "kept")
        announce(f"The model and this site's own report are in {self.folder.path}.")
        subfolder, rules = RunFolder(self.folder / _PERSONAL), self.partition.study.rules
        if personal:
            self.store(subfolder, *personal, is_head=rules.stores_heads_alone)
            self._score(subfolder, "personal")
            announce(f"The one with this site's personal head is in {subfolder.path}.")
        elif rules.corrects_shared_head:  # any earlier head is of an earlier model
            shutil.rmtree(subfolder.path, ignore_errors=True)

    def store(
        self, folder: RunFolder, weights: Tensors, metadata: Metadata, *, is_head: bool = False
    ) -> None:
        partition = self.partition
        folder.set_mark("evaluate", seen=partition.seen)
        local = metadata.model_copy(
            update={
                "class_names": partition.account.class_names,
                "bags": partition.signature.bags,
                "outcome": partition.signature.outcome,
            }
        )
        (write_head if is_head else write_model)(folder / files.MODEL, weights, local)
        partition.write_splits(folder / files.SPLITS)

    def _score(self, folder: RunFolder, role: Role) -> None:
        partition, study, held_out = self.partition, self.partition.study, self.held_out
        tested = held_out.tested
        if not tested or (study.folds and not held_out.has(role, tested)):
            return
        has_alone = study.baselines and held_out.has("alone", tested)
        known = KnownPredictions(held_out.read("alone", tested) if has_alone else None)
        if study.folds:
            by_fold = held_out.read(role, tested), held_out.unit_thresholds(role, tested)
            design = study.model_dump(
                include={"folds", "epsilon", "secure_aggregation", "threshold"}
            )
            known = KnownPredictions(known.alone, *by_fold, design)
        names = {*ReadingSettings.model_fields, *(UnitSettings.model_fields if study.unit else ())}
        settings = checked(EvaluateSettings, study.model_dump(include=names))
        loaded = LoadedModel(folder / files.MODEL, settings)
        is_protected = study.epsilon or study.secure_aggregation
        notes = partition.account, partition.warnings + [_UNPROTECTED] * bool(is_protected)
        results = write_evaluation(
            loaded, tested.images, *notes, [], settings, folder, self.report, known
        )
        for alarm in results.alarms:
            log.warning(f"On this site's test: {alarm} {OWN_ALARM}")
