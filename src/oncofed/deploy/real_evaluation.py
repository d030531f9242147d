"""External validation: tests a finished model at real sites that had no part in training it.

It is a study of its own, so each site's officer approves it, and its ledger and log record it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import digest_of
from oncofed.base.seeds import derive
from oncofed.base.wording import listed
from oncofed.data.settings import SourceSettings
from oncofed.deploy.desk import FINISHED, Desk
from oncofed.deploy.enrolment import RealStudy, stored_header
from oncofed.deploy.question import Question
from oncofed.deploy.real_study import study_for_sites
from oncofed.deploy.real_survival import findings_at
from oncofed.deploy.remote import Among, Link
from oncofed.federation import queries
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, described
from oncofed.models.classifier import Classifier
from oncofed.models.file import Metadata, read_model
from oncofed.models.names import weights_of
from oncofed.privacy.settings import FEWEST_SITES
from oncofed.runs import folder as files
from oncofed.runs.evaluation.analyses import analysed_from_histogram, with_coarse_histograms
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.evaluation.marks import marks_at
from oncofed.runs.folder import Report, RunFolder
from oncofed.runs.results import Evaluated, read_results, read_trained, write_results
from oncofed.runs.results.common import provenance
from oncofed.runs.results.model import EvaluationResults, FurtherScores, UnitScores
from oncofed.runs.results.survival import SurvivalResults
from oncofed.runs.run import warnings_of_sites
from oncofed.runs.survival.finish import withholding_warnings
from oncofed.runs.survival.scores import alarms_in, doubts_in
from oncofed.study.analyses import analyses_in
from oncofed.study.given import GivenSettings
from oncofed.study.schema import ENCODER_SETTINGS, Study
from oncofed.study.settings import Particulars

# An evaluation trains nothing, so these take no part in it.
WITHOUT_TRAINING: dict[str, Any] = {
    "rounds": 0,
    "head": "closed-form",
    "method": "fedavg",
    "participation": 1,
    "compress": False,
    "head_strength": None,
    "keep": "last",
    "patience": 0,
    "batchnorm": "frozen",
    "folds": None,
    "baselines": False,
    "personal_heads": False,
    "test_only": (),
}
_OF_THE_MODEL = {*ENCODER_SETTINGS, *Particulars.model_fields, "frozen_stages", "seed"}
_OF_THE_MODEL = _OF_THE_MODEL - {"weights"} | {"most_features"}


def only_testing(study: Study, n_sites: int) -> Study:
    """Returns a study that only tests this one's model, at so many sites, and is as private."""
    is_masked = study.secure_aggregation and n_sites >= FEWEST_SITES
    values = study.model_dump(include=set(Study.model_fields)) | WITHOUT_TRAINING
    return Study(**values | {"secure_aggregation": is_masked})


def study_to_evaluate(run: RunFolder, flags: Mapping[str, Any], n_sites: int) -> Study:
    """Returns the study that tests a finished run's model. It is private unless it says not."""
    trained = read_trained(run / files.METRICS).settings
    metadata = read_model(run / files.MODEL)[1]
    values = {name: trained[name] for name in _OF_THE_MODEL if name in trained}
    question = Question.of(
        SourceSettings(**{n: trained[n] for n in Question.model_fields if n in trained})
    )
    values |= question.model_dump(include=None if metadata.outcome.column else {"where"})
    if time := metadata.outcome.time:
        task = {"time_column": time, "event_column": metadata.outcome.name, "label_column": None}
        values |= task | {"horizon": metadata.outcome.horizon}
        values |= {name: trained[name] for name in ("positive", "negative", "exclude")}
    values |= {"ordered": metadata.outcome.is_ordered, "recipe": "robust"}  # so nothing is chosen
    values |= {"classes": metadata.classes, "covariate": [c.request for c in metadata.covariates]}
    return study_for_sites(GivenSettings(values | WITHOUT_TRAINING, {}).overridden(flags), n_sites)


def evaluation_of(
    study: Study,
    run: RunFolder,
    sites: Sequence[str],
    link: Link,
    desk: Desk,
    tested: tuple[str, Classifier],
    version: str = "",
) -> RealStudy:
    """Names an evaluation at these sites, or finds the one that has begun."""
    if unknown := [site for site in sites if site not in link.members]:
        raise OncofedError(
            f"{listed(unknown)} is no site of this federation, and so cannot test the model. "
            "`oncofed federation status` lists the sites."
        )
    folder = _folder_for(study, run, sites)
    if folder.mark("evaluate") is None:
        folder.set_mark("evaluate")
    testers = Among(link, sites.__contains__)
    return RealStudy(study.with_aim("evaluation"), folder, testers, desk, version, tested)


def evaluate_at_sites(
    study: Study, run: RunFolder, sites: Sequence[str], link: Link, report: Report, desk: Desk
) -> Evaluated:
    """Tests the run's model, unless that has been done, and brings the run's report up to date."""
    folder, digest = _folder_for(study, run, sites), digest_of(run / files.MODEL)
    if (path := folder / files.METRICS).exists():
        results = read_results(path)
        is_as_asked = analyses_in(study).items() <= results.settings.items()
        assert isinstance(results, Evaluated)
        if results.model_digest == digest and is_as_asked and not results.not_reached:
            if not folder.has_its_report(study):
                _draw(folder, run, report)
            return results
    (model, metadata), header = read_model(run / files.MODEL), stored_header(run)
    tested = header.run if header else run.path.name[:200], model
    # Under ε sites test one model only. So a model that has been trained further is a new study.
    is_final = header and header.study["epsilon"]
    version = digest if study.epsilon and not is_final else ""
    with folder.locked():
        evaluation = evaluation_of(study, run, sites, link, desk, tested, version)
        roster = {site: member.only("test") for site, member in evaluation.enrol().items()}
        results = _tested(evaluation, roster, metadata)
        results = results.model_copy(update={"folder": str(folder.path), "model_digest": digest})
        folder.outdate_report()
        write_results(path, results)
        desk.note(evaluation.header.run, FINISHED)
        _draw(folder, run, report)
    return results


def units_at_sites(
    evidence: FromSums, model: Snapshot, study: Study, threshold: float | None
) -> UnitScores:
    units = evidence.units(model, queries.UnitRequest(study.unit, study.unit_pooling, threshold))
    return UnitScores(
        **units.given, columns=list(study.unit), pooling=study.unit_pooling, threshold=threshold
    )


def _draw(folder: RunFolder, run: RunFolder, report: Report) -> None:
    report(run)
    folder.draw(report)


def _folder_for(study: Study, run: RunFolder, sites: Sequence[str]) -> RunFolder:
    """Returns a folder that only the same question of the same sites has."""
    protection = study.epsilon, study.delta, study.secure_aggregation
    asked = protection, study.subgroup, study.unit, study.unit_pooling
    digest = f"{derive(0, *sorted(sites), ascii(asked)):x}"[:6]
    return RunFolder(run / files.EVALUATIONS / f"at-{min(sites)[:30]}-{digest}")


def _tested(evaluation: RealStudy, roster: Roster, metadata: Metadata) -> Evaluated:
    model = Snapshot(metadata.round, weights_of(evaluation.model), decision=metadata.decision)
    if not evaluation.study.is_of_survival:
        return _classifier_tested(evaluation, roster, metadata, model)
    findings, has_noise = (
        findings_at(evaluation, roster, model, "evaluate"),
        bool(evaluation.study.epsilon),
    )
    alarms = alarms_in(findings.test, metadata.outcome)
    warnings = withholding_warnings(roster, are_noisy=has_noise)
    warnings += doubts_in(findings.test, metadata.outcome, has_noise=has_noise)
    common = _concluded(evaluation, roster, metadata, model, findings.failures, warnings)
    changes = {"alarms": alarms, "warnings": [*alarms, *findings.warnings, *warnings]}
    return SurvivalResults.model_validate(findings.test.given | common | changes)


def _classifier_tested(
    evaluation: RealStudy, roster: Roster, metadata: Metadata, model: Snapshot
) -> EvaluationResults:
    study, protection, aggregator = evaluation.study, evaluation.protection, evaluation.aggregator
    evidence, target = protection.evidence(aggregator, roster), metadata.signature.target
    summary = evidence.summary(model).with_only_test_counts()
    further: FurtherScores = {}
    warnings: list[str] = []
    if study.subgroup:
        further, warnings = evidence.subgroups(model, study.subgroup)
    if study.unit:
        rule = metadata.unit_rule(study.unit)
        has_rule = rule and rule.pooling == study.unit_pooling and not study.epsilon
        threshold = None if study.classes else (rule if rule and has_rule else metadata).threshold
        further["units"] = units_at_sites(evidence, model, study, threshold)
    if not study.epsilon:
        further["marks"] = marks_at(aggregator, roster, model.weights, evidence.failures)
    warnings += warnings_of_sites(roster, list(roster), target, are_noisy=bool(study.epsilon))
    common = _concluded(evaluation, roster, metadata, model, evidence.failures, warnings)
    common["warnings"] = [*summary.alarms, *evaluation.warnings, *warnings]
    results = EvaluationResults.model_validate({**summary.given, **further, **common})
    return with_coarse_histograms(analysed_from_histogram(results, study))


def _concluded(
    evaluation: RealStudy,
    roster: Roster,
    metadata: Metadata,
    model: Snapshot,
    failures: Mapping[str, Failure],
    warnings: list[str],
) -> dict[str, Any]:
    """Delivers the model, adds to the warnings and logs them, and returns the results' rest."""
    study, delivery = evaluation.study, queries.Deliver(model.weights, {}, metadata)
    undelivered = evaluation.aggregator.total(delivery, list(roster)).failures
    account = evaluation.account_of(roster)
    guarantee, doubts = evaluation.protection.guarantee(account, roster, is_simulated=False)
    warnings += [f"{f} Some or all scores lack its images." for f in described(failures)]
    warnings += [f"{f} It has no report of its own." for f in described(undelivered)] + doubts
    for warning in warnings:
        log.warning(warning)
    return {
        **provenance(),
        **metadata.signature.target.stored_thresholds(model.decision),
        **guarantee,
        "kind": "evaluate",
        "study": evaluation.header.run,
        "folder": "",
        "not_reached": sorted({*(() if study.secure_aggregation else failures), *undelivered}),
        "data": account,
        "settings": study.model_dump(mode="json") | {"role": metadata.role},
    }
