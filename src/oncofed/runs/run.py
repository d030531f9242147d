"""The one run: it enrols the sites, trains, tests, delivers the model, and writes the results."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from oncofed.data.account import DataAccount
from oncofed.federation import tasks
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.cover import lone_class_warnings
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import described, with_rounds_joined
from oncofed.models.backbones import licence_of
from oncofed.models.classifier import Classifier, ImageClassifier
from oncofed.models.file import (
    OF_BAGS,
    Architecture,
    Metadata,
    Preprocessing,
    UnitRule,
    fields_of,
    write_model,
)
from oncofed.models.hub.names import shown
from oncofed.privacy.withholding import too_few_to_train, withheld
from oncofed.runs import folder as files
from oncofed.runs.federation import Federation, train_model
from oncofed.runs.folder import RunFolder
from oncofed.runs.guarantee import guarantee_of
from oncofed.runs.results import write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.model import LastRound, RunResults, UnitScores, thresholds_of
from oncofed.runs.scoring.marks import marks_at
from oncofed.study.schema import Study

_OF_FEATURES = (
    "The model holds none. The licence of the encoder that made the features may still apply."
)
log = logging.getLogger(__name__)


def run(federation: Federation, folder: RunFolder) -> RunResults:
    """Carries a simulated or real federation from its first weights to its run folder."""
    study, started = federation.study, time.perf_counter()
    roster = federation.enrol()
    model, classes = federation.model, federation.model.signature.classes
    state = train_model(federation, roster)
    kept, last = state.kept(study.keep), state.last

    tests = federation.test(roster, state)
    marks = marks_at(federation.aggregator, roster, kept.weights, tests.failures)
    own_results: dict[str, Any] = {"marks": marks} | federation.own_results(state)

    account, data_warnings = federation.account(roster)
    appearances = [member.appearance for member in roster.values() if member.appearance]
    account = account.model_copy(update={"appearances": appearances})
    role = "averaged over sites, for new sites" if tests.averaged else "shared by all sites"
    if study.cross_validates:
        role = f"the final model, of all folds' images and tested on none, {role}"
    models = {files.MODEL: (kept, role)}
    if kept.round != last.round:
        models[files.LAST_MODEL] = last, f"the last round's, {role}"
    for name, (snapshot, whose) in models.items():
        units = own_results.get("units") if snapshot is kept else None
        metadata = _metadata(study, model, account, snapshot, whose, units)
        write_model(folder.draft / name, snapshot.weights, metadata)
    present = [site for site in roster if site in federation.aggregator.transport.members]
    delivery = tasks.Deliver(
        kept.weights,
        kept.accepted,
        _metadata(study, model, account, kept, role, own_results.get("units")),
        study.personal_heads and not study.fold,  # a fold's are never used
    )
    undelivered = federation.aggregator.total(delivery, present).failures

    warnings = _warnings_of_sites(roster, present, classes, are_noisy=bool(study.epsilon))
    warnings += [f"{f} Some or all scores lack its images." for f in described(tests.failures)]
    warnings += [
        f"{f} It lacks the model until you run this again." for f in described(undelivered)
    ]
    if study.secure_aggregation and not study.epsilon:
        warnings += lone_class_warnings(roster, classes)
    if study.epsilon:
        is_simulated = federation.kind == "train"
        privacy, doubts = guarantee_of(study, account, roster, is_simulated=is_simulated)
        own_results, warnings = own_results | {"privacy": privacy}, warnings + doubts
    for warning in warnings:
        log.warning(warning)
    results = RunResults(
        **provenance(),
        **tests.kept.given,
        kind=federation.kind,
        **thresholds_of(kept.decision, classes),
        selected_round=kept.round,
        stopped_early=last.round < study.rounds,
        last_round=LastRound(
            round=last.round, test=tests.last.test, intervals=tests.last.intervals
        ),
        history=state.history,
        averaged_model=tests.averaged,
        models={name: whose for name, (_, whose) in models.items()},
        weights_licence=licence_of(model.encoder.backbone, study.weights)
        if isinstance(model, ImageClassifier)
        else _OF_FEATURES,
        not_reached=sorted({*(() if study.secure_aggregation else tests.failures), *undelivered}),
        data=account,
        warnings=[
            *tests.kept.alarms,
            *with_rounds_joined(state.warnings),
            *data_warnings,
            *warnings,
        ],
        settings=study.model_dump(mode="json"),
        seconds=0,
        **{"baselines": None, "inflated": None} | own_results,
    )
    results = federation.write_own_files(results, state, folder.draft)
    results = results.model_copy(update={"seconds": time.perf_counter() - started})
    write_results(folder.draft / files.METRICS, results)
    folder.adopt_draft()
    return results


def _warnings_of_sites(
    roster: Roster, present: list[str], classes: Sequence[str], *, are_noisy: bool
) -> list[str]:
    warnings = []
    for site, member in roster.items():
        if not member.trains and (images := int(member.below_minimum_in("train").sum())):
            warnings.append(too_few_to_train(site, images, member.minimum))
        warnings += withheld(
            site,
            {"test scores": member.below_minimum_in("test")},
            member.minimum,
            classes,
            are_noisy=are_noisy,
        )
        if site not in present:
            warnings.append(f'Site "{site}" was removed or left out, and is in no score.')
    return warnings


def _metadata(
    study: Study,
    model: Classifier,
    account: DataAccount,
    snapshot: Snapshot,
    role: str,
    units: UnitScores | None,
) -> Metadata:
    rule = units.model_dump(include=set(UnitRule.model_fields)) if units else {}
    return Metadata(
        **(_of_images(study, model) if isinstance(model, ImageClassifier) else OF_BAGS),
        **fields_of(snapshot.decision),
        **vars(model.signature),
        class_names=account.class_names,
        round=snapshot.round,
        role=role,
        synthetic=account.synthetic,
        ambiguous_classes=account.ambiguous_classes,
        trained_on=account.trained_on,
        appearances=account.appearances,
        units=None if rule.get("threshold") is None else UnitRule(**rule),
    )


def _of_images(study: Study, model: ImageClassifier) -> dict[str, Any]:
    return {
        "architecture": Architecture(
            model=shown(study.model),
            pooling=model.pooling.name,
            views=model.views,
            blueprint=model.blueprint,
        ),
        "preprocessing": Preprocessing(
            **dict(study.preparation),
            mean=model.encoder.mean.tolist(),
            deviation=model.encoder.deviation.tolist(),
        ),
    }
