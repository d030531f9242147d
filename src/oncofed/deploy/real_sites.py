"""The coordinator's end of a real run: a federation whose sites are reached through a link.

An exact run gives the weights of `oncofed train` with the same encoder, image size,
`--secure-aggregation` and `--min-class-images`. That takes a run without faults, the same threads
and arithmetic, no copies shared between sites, and sites admitted in the order of the DATA. Under
masks, no class may lie at one site alone, and the folds of `--folds sites` differ a little.
"""

from collections.abc import Callable
from contextlib import nullcontext

from oncofed.base.events import log
from oncofed.base.progress import NOTICE, announce
from oncofed.base.wording import listed
from oncofed.data.account import DataAccount
from oncofed.deploy.desk import FINISHED, Desk
from oncofed.deploy.enrolment import RealStudy, stored_header
from oncofed.deploy.further_models import FurtherModels, further_models_of
from oncofed.deploy.real_evaluation import (
    evaluate_at_sites,
    evaluation_of,
    only_testing,
    units_at_sites,
)
from oncofed.deploy.real_survival import run_survival
from oncofed.deploy.remote import Among, Link
from oncofed.deploy.sharing import share_results
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.roster import Roster
from oncofed.federation.failures import Failure, with_rounds_joined
from oncofed.runs.evaluation.analyses import analysed_from_histogram, with_coarse_histograms
from oncofed.runs.evaluation.evidence.contract import TestResults
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.federation import Federation, Fit
from oncofed.runs.folder import Report, RunFolder, no_report
from oncofed.runs.outcomes.command import train_each
from oncofed.runs.outcomes.surveys import of_outcome
from oncofed.runs.results import Trained
from oncofed.runs.results.model import (
    Baselines,
    FurtherScores,
    Marks,
    RunResults,
    TestSummary,
)
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.survival import SurvivalResults
from oncofed.runs.resume import finished_or, start_or_resume
from oncofed.study.schema import Study

_ONE_AT_A_TIME = (
    "Under ε each patient is left out in turn, whatever the number of --folds. That takes the same "
    "budget, and the head keeps all other patients."
)
_NO_GAIN = (
    "Masks could not hide the gain over training alone, since too few sites have both classes to "
    "train and test on. Each site's own report has its own gain."
)


def train_on_real_sites(
    study: Study,
    folder: RunFolder,
    link: Link,
    report: Report,
    fingerprint: str = "",
    desk: Desk = Desk(),  # noqa: B008
) -> Trained | OutcomesResults:
    """Starts, resumes or extends the run. Only a rehearsal knows its data's fingerprint."""
    if not study.has_several_outcomes:
        return _train_one(study, folder, link, report, fingerprint, desk)

    def work(column: str, place: RunFolder) -> Trained:
        return _train_one(study.labelled_by(column), place, link, no_report, fingerprint, desk)

    def count_patients(column: str, place: RunFolder) -> None:
        """Stops a study with too few patients for any outcome, while most of its ε is unspent."""
        if study.epsilon and not place.definition(RealSites.kind):
            with place.locked(), of_outcome(column):
                _connected(study.labelled_by(column), place, link, fingerprint, desk).enrol()

    return train_each(study, work, folder, RealSites.kind, report, fingerprint, count_patients)


def _connected(
    study: Study, folder: RunFolder, link: Link, fingerprint: str, desk: Desk
) -> "RealSites":
    if folder.mark(RealSites.kind) is None:  # before it holds any file of ours
        folder.set_mark(RealSites.kind)
    trainers = Among(link, lambda site: site not in study.test_only)
    federation = RealSites(study.with_aim("training"), folder, trainers, desk, fingerprint)
    folder.begin(study, fingerprint, kind=RealSites.kind)
    return federation


def _train_one(
    study: Study, folder: RunFolder, link: Link, report: Report, fingerprint: str, desk: Desk
) -> Trained:
    folder.check(study, kind=RealSites.kind)
    testers = _testers(study, link, has_begun=bool(stored_header(folder)))
    of_testers = only_testing(study, len(testers))

    def connect() -> nullcontext[RealSites]:
        federation = _connected(study, folder, link, fingerprint, desk)
        if testers:  # so that their officers need not wait for the model
            tested = federation.header.run, federation.model
            evaluation_of(of_testers, folder, testers, link, desk, tested).introduce()
        return nullcontext(federation)

    def of_survival() -> SurvivalResults:
        with connect() as federation:
            return run_survival(federation, folder)

    results: Trained
    if study.is_of_survival:
        results = finished_or(of_survival, study, folder, RealSites.kind, fingerprint, report)
    else:
        results = start_or_resume(
            study, folder, RealSites.kind, fingerprint, connect, report, analysed_from_histogram
        )
    if header := stored_header(folder):
        desk.open(header.run, "training", study.title, str(folder.path), header.sites)
        desk.note(header.run, FINISHED)
    share_results(folder, link)  # now, since a site that only tests may never do so
    if testers:
        evaluate_at_sites(of_testers, folder, testers, link, report, desk)
        share_results(folder, link)
    return results


def _testers(study: Study, link: Link, *, has_begun: bool) -> list[str]:
    """Returns the sites that only test. A run that has begun goes on without any that have left."""
    if not (study.test_only and has_begun):
        return list(study.test_only)
    if absent := [site for site in study.test_only if site not in link.members]:
        log.warning(f"The model is not tested at {listed(absent)}, which no longer takes part.")
    return [site for site in study.test_only if site not in absent]


class RealSites(RealStudy, Federation):
    """A federation whose sites run on other machines, and are reached through a link."""

    kind = "federation"
    round_log_level = NOTICE
    # A run calls `with_folds`, `test` and `further_scores` in turn. The first two set these.
    _further: FurtherModels
    _evidence: FromSums
    _tested: Snapshot
    _summary: TestSummary

    def with_folds(self, train: Callable[[], State]) -> State:
        if self.study.epsilon and isinstance(self.study.folds, int):
            announce(_ONE_AT_A_TIME)
        self._further = further_models_of(self)
        return self._further.train_beside(train)

    def test(self, fitted: Fit) -> TestResults:
        evidence = self.protection.evidence(self.aggregator, self._counted_once(fitted.roster))
        evidence.may_rank_pairs = self.study.aim is not None
        self._evidence, self._tested = evidence, fitted.kept
        if not (of_folds := self._further.predict(fitted)):
            models = fitted.kept, fitted.state.last
            return TestResults.of(evidence, *models, has_site_models=self.roles.has_site_models)
        self._tested = of_folds["kept"]
        summary = self._summary = evidence.summary(self._tested).with_only_test_counts()
        others = {
            role: evidence.pooled(model) for role, model in of_folds.items() if role != "kept"
        }
        return TestResults(
            summary, others.get("last", summary), others.get("averaged"), evidence.failures
        )

    def marks(self, fitted: Fit, failures: dict[str, Failure]) -> Marks | None:
        return self._further.marks() if self.study.folds else super().marks(fitted, failures)

    def further_scores(self, fitted: Fit) -> FurtherScores:
        study, evidence, tested, further = self.study, self._evidence, self._tested, self._further
        scores: FurtherScores = {}
        warnings: list[str] = []
        if study.subgroup:
            scores, warnings = evidence.subgroups(tested, study.subgroup)
        if study.personal_heads and self.protection.shows_each_site:
            scores["personal"] = evidence.personal(tested)
        if study.unit:
            scores["units"] = units_at_sites(
                evidence, tested, study, further.unit_threshold(self, fitted)
            )
        if study.baselines and further.can_compare_with_alone(fitted.roster):
            scores["baselines"] = evidence.baselines(
                tested, f"{study.rounds} {study.personal_heads}"
            )
        elif study.baselines:
            scores["baselines"] = Baselines(alone={}, pooled=None)
            warnings.append(_NO_GAIN)
        if study.folds:
            scores["folds"] = further.by_fold(evidence, tested, self._summary, fitted.roster)
        if study.leaves_sites_out:
            scores["seen"] = evidence.seen(tested)
        if withdrawals := self.desk.withdrawals(fitted.roster):
            scores["withdrawals"] = withdrawals
        warnings += further.warnings(with_rounds_joined(fitted.state.warnings))
        for warning in warnings:
            log.warning(warning)
        self.warnings += warnings
        return scores

    def write_own_files(self, results: RunResults, fitted: Fit, folder: RunFolder) -> RunResults:
        return with_coarse_histograms(analysed_from_histogram(results, self.study))

    def account(self, roster: Roster) -> tuple[DataAccount, list[str]]:
        return self.account_of(self._counted_once(roster)), self.warnings

    def _counted_once(self, roster: Roster) -> Roster:
        """With folds, the images that train the final model are all counted in the test too."""
        return {s: m.only("test") for s, m in roster.items()} if self.study.folds else roster
