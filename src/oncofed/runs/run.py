"""The one run: it fits a model, evaluates it, and writes the results."""

import time
from collections.abc import Sequence

from oncofed.base.events import log
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import described, with_rounds_joined
from oncofed.metrics.agreement import alarms_of
from oncofed.modalities import modality_of
from oncofed.privacy.withholding import too_few_to_train, withheld
from oncofed.runs import folder as files
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.federation import Federation, Fit
from oncofed.runs.fit import fit
from oncofed.runs.folder import RunFolder
from oncofed.runs.model_files import deliver, summing_of, write_models
from oncofed.runs.results import write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.model import (
    FurtherScores,
    LastRound,
    RunResults,
)
from oncofed.targets.contract import Target


def run(federation: Federation, folder: RunFolder) -> RunResults:
    """Carries a simulated or real federation from its first weights to its run folder."""
    started = time.perf_counter()
    fitted = fit(federation)
    results = _results(federation, fitted, *evaluate(federation, fitted), folder.draft)
    results = federation.write_own_files(results, fitted, folder.draft)
    results = results.model_copy(update={"seconds": time.perf_counter() - started})
    write_results(folder.draft / files.METRICS, results)
    folder.adopt_draft()
    return results


def evaluate(federation: Federation, fitted: Fit) -> tuple[TestResults, FurtherScores]:
    """Scores the fitted model on the test images, in every way that the study asks."""
    tests = federation.test(fitted)
    marks = federation.marks(fitted, tests.failures)
    further: FurtherScores = {"baselines": None, "inflated": None, "marks": marks}
    return tests, further | federation.further_scores(fitted)


def _results(
    federation: Federation,
    fitted: Fit,
    tests: TestResults,
    further: FurtherScores,
    draft: RunFolder,
) -> RunResults:
    """Writes and delivers the models, and gathers all that the run has to report."""
    study, model, roster, state = federation.study, federation.model, fitted.roster, fitted.state
    kept, last, target = fitted.kept, state.last, model.signature.target
    account, data_warnings = federation.account(roster)
    appearances = [member.appearance for member in roster.values() if member.appearance]
    account = account.model_copy(update={"appearances": appearances})
    models = write_models(federation, fitted, account, further.get("units"), draft)
    undelivered = deliver(federation, fitted, account, further.get("units"))

    is_simulated, present = federation.kind == "train", federation.aggregator.transport.members
    guarantee, doubts = federation.protection.guarantee(account, roster, is_simulated=is_simulated)
    warnings = [
        *warnings_of_sites(roster, present, target, are_noisy=bool(study.epsilon)),
        *(f"{f} Some or all scores lack its images." for f in described(tests.failures)),
        *(f"{f} It lacks the model until you run this again." for f in described(undelivered)),
        *doubts,
    ]
    for warning in warnings:
        log.warning(warning)
    # These are among the state's warnings already.
    disagreements = alarms_of(state.history[0].agreement) if state.history else []
    return RunResults(
        **provenance(),
        **tests.kept.given | {"alarms": disagreements + tests.kept.alarms},
        kind=federation.kind,
        **target.stored_thresholds(kept.decision),
        selected_round=kept.round,
        stopped_early=last.round < study.rounds,
        last_round=LastRound(
            round=last.round, test=tests.last.test, intervals=tests.last.intervals
        ),
        history=state.history,
        averaged_model=tests.averaged,
        models=models,
        **({"checks_inputs": True} if fitted.input_check else {}),
        **summing_of(model),
        weights_licence=modality_of(model).licence(study.weights),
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
        **further | guarantee,
    )


def warnings_of_sites(
    roster: Roster, present: Sequence[str], target: Target, *, are_noisy: bool
) -> list[str]:
    warnings = []
    for site, member in roster.items():
        if not member.trains and (images := int(member.below_minimum_in("train").sum())):
            warnings.append(too_few_to_train(site, images, member.minimum))
        warnings += withheld(
            site,
            {"test scores": member.below_minimum_in("test")},
            member.minimum,
            target,
            are_noisy=are_noisy,
        )
        if site not in present:
            warnings.append(f'Site "{site}" was removed or left out, and is in no score.')
    return warnings
