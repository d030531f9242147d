"""Ends a run of survival, simulated or real: writes and delivers its model, and its results."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from oncofed.base.events import log
from oncofed.base.wording import counted, some_of
from oncofed.data.account import DataAccount
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, described
from oncofed.modalities import modality_of
from oncofed.runs import folder as files
from oncofed.runs.federation import Fit, Trainers
from oncofed.runs.folder import RunFolder
from oncofed.runs.model_files import deliver, summing_of, write_models
from oncofed.runs.results import write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.survival import SurvivalResults, SurvivalTest
from oncofed.runs.survival.scores import alarms_in, doubts_in


@dataclass(frozen=True)
class Findings:
    """What a run has learnt of its data and of its model."""

    kind: str  # the command
    test: SurvivalTest
    account: DataAccount
    warnings: Sequence[str]  # which have been logged already
    alarms: Sequence[str] = ()
    failures: Mapping[str, Failure] = field(default_factory=dict)  # of the sites that a score lacks
    further: Mapping[str, Any] = field(default_factory=dict)  # fields of the results


def finish(
    sites: Trainers, fitted: Fit, findings: Findings, folder: RunFolder, started: float
) -> SurvivalResults:
    """Completes the folder's draft, and moves it into place. started: by `time.perf_counter`."""
    study, roster, outcome = sites.study, fitted.roster, sites.model.signature.outcome
    appearances = [member.appearance for member in roster.values() if member.appearance]
    account = findings.account.model_copy(update={"appearances": appearances})
    models = write_models(sites, fitted, account, None, folder.draft)
    undelivered, is_simulated = deliver(sites, fitted, account, None), findings.kind == "train"
    guarantee, doubts = sites.protection.guarantee(account, roster, is_simulated=is_simulated)
    doubts += withholding_warnings(roster, are_noisy=bool(study.epsilon))
    doubts += doubts_in(findings.test, outcome, has_noise=bool(study.epsilon) and not is_simulated)
    doubts += [f"{f} Some or all scores lack its images." for f in described(findings.failures)]
    doubts += [f"{f} It lacks the model until you run this again." for f in described(undelivered)]
    for warning in doubts:
        log.warning(warning)
    alarms = [*findings.alarms, *fitted.state.warnings, *alarms_in(findings.test, outcome)]
    results = SurvivalResults.model_validate(
        {
            **provenance(),
            **findings.test.given,
            **findings.further,
            **guarantee,
            "kind": findings.kind,
            "threshold": fitted.kept.decision.threshold,
            "alarms": alarms,
            "warnings": list(dict.fromkeys([*alarms, *findings.warnings, *doubts])),
            "models": models,
            **({"checks_inputs": True} if fitted.input_check else {}),
            **summing_of(sites.model),
            "weights_licence": modality_of(sites.model).licence(study.weights),
            "not_reached": sorted(
                {*(() if study.secure_aggregation else findings.failures), *undelivered}
            ),
            "data": account,
            "settings": study.model_dump(mode="json"),
            "seconds": time.perf_counter() - started,
        }
    )
    write_results(folder.draft / files.METRICS, results)
    folder.adopt_draft()
    return results


def withholding_warnings(roster: Roster, *, are_noisy: bool) -> list[str]:
    """Names the sites that kept a split back, since too few of its patients had the event."""
    uses = {
        "did not train": [s for s, m in roster.items() if m.below_minimum_in("train").any()],
        "gave no test scores": [s for s, m in roster.items() if m.below_minimum_in("test").any()],
    }
    return [
        too_few_events(sites, what, max(roster[s].minimum for s in sites), are_noisy=are_noisy)
        for what, sites in uses.items()
        if sites
    ]


def too_few_events(
    sites: Sequence[str], what: str, minimum: int, *, are_noisy: bool = False
) -> str:
    """Words the warning. what: the consequence, such as "did not train"."""
    return (
        f"{some_of(sites, 12)} {what}, having fewer than {counted(minimum, 'patient')} with the "
        f"event{', by noisy counts' * are_noisy}. Leaving out such sites raises the share of "
        "events among the rest."
    )
