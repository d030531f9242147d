"""The models beside a real run's own: those of its folds, and those that sites train alone.

Each site keeps their predictions of its test images. The test then asks for sums over those.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_bytes
from oncofed.base.grouping import gather
from oncofed.base.progress import announce
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.tensors import Tensors
from oncofed.base.wording import counted, some_of
from oncofed.deploy.lockstep import in_step
from oncofed.deploy.real_fit import ENROLMENT, RealFit
from oncofed.deploy.real_study import fold_plan
from oncofed.federation import queries
from oncofed.federation.coordinator.checkpoint import Snapshot, State
from oncofed.federation.coordinator.cox import models_in
from oncofed.federation.coordinator.first_head import head_totals
from oncofed.federation.coordinator.private_rounds import SOLUTION
from oncofed.federation.coordinator.roster import Roster, enrol, load_roster, save_roster
from oncofed.federation.coordinator.shortfalls import withheld_by_site
from oncofed.federation.failures import described, with_rounds_joined
from oncofed.federation.model_roles import Role
from oncofed.metrics.records import Scored
from oncofed.metrics.sums import unscored
from oncofed.models.names import HEAD_WEIGHT
from oncofed.runs.evaluation.evidence.contract import AtSites
from oncofed.runs.evaluation.evidence.sums import FromSums
from oncofed.runs.evaluation.marks import marks_at, pooled_marks
from oncofed.runs.federation import Fit
from oncofed.runs.fit import train_model
from oncofed.runs.results.model import Fold, Marks, TestSummary
from oncofed.targets.units import threshold_of_units

_Result = TypeVar("_Result")
_MOST_BYTES_IN_STEP = 2**30  # of all sites' replies to all fits, which are in memory at once


class FurtherModels(ABC):
    """Makes a run's further models, and has the sites keep their predictions."""

    def __init__(self, run: RealFit) -> None:
        self.run = run

    def train_beside(self, train: Callable[[], State]) -> State:
        """Trains the run's own model as given, and the folds."""
        return train()

    @abstractmethod
    def predict(self, fitted: Fit) -> dict[Role, Snapshot]:
        """Has the sites predict. Returns what stands for each model that the folds replace."""

    @abstractmethod
    def unit_threshold(self, fit: RealFit, fitted: Fit) -> float | None:
        """Returns the threshold at which a fit's model calls units."""

    def by_fold(
        self, evidence: FromSums, tested: Snapshot, summary: TestSummary, roster: Roster
    ) -> list[Fold]:
        return []

    def marks(self) -> Marks | None:
        return None

    def warnings(self, known: list[str]) -> list[str]:
        """Returns the folds' warnings that are not known already."""
        return []

    def can_compare_with_alone(self, roster: Roster) -> bool:
        return True


class HeadsFromTotals(FurtherModels):
    """Under ε, sites solve the further heads from the noisy totals, and so spend nothing more."""

    def predict(self, fitted: Fit) -> dict[Role, Snapshot]:
        study, kept = self.run.study, fitted.kept
        if roles := queries.KeepFurtherHeads.roles_in(study):
            solution = fitted.state.memory.part(SOLUTION)
            query = queries.KeepFurtherHeads(kept.weights, solution, kept.decision, roles)
            _have_all(self.run, fitted.roster, query)
        return {"kept": AtSites.of(kept, "kept")} if study.folds else {}

    def unit_threshold(self, fit: RealFit, fitted: Fit) -> float | None:
        return None if self.run.study.classes else fitted.kept.decision.threshold


class FoldFits(FurtherModels):
    """In an exact study, each fold is trained as the run's own model is."""

    def __init__(self, run: RealFit) -> None:
        super().__init__(run)
        self._plan = fold_plan(run.study, run.header.sites)
        self._fits: dict[RealFit, Fit] = {}  # of the folds, once they are trained

    def train_beside(self, train: Callable[[], State]) -> State:
        run, plan = self.run, self._plan
        numbers = {name: int(name) for name in plan.by_site} | plan.by_patient
        folds = [run.fold(name, number) for name, number in numbers.items()]
        if folds:
            announce(f"Training {counted(len(folds), 'fold')} beside the final model.")
        rosters = self._together({fold: partial(self._roster_of, fold) for fold in folds})
        if run.study.secure_aggregation:
            _check_have_the_same_trainers(rosters)
        jobs: dict[RealFit, Callable[[], State]] = {run: train}
        for fold, roster in zip(folds, rosters, strict=True):
            jobs[fold] = partial(train_model, fold, roster, warn=lambda _: None)  # but at the end
        final, *states = self._together(jobs)
        self._fits = {
            fold: Fit(roster, state, state.kept(run.study.keep))
            for fold, roster, state in zip(folds, rosters, states, strict=True)
        }
        return final

    def predict(self, fitted: Fit) -> dict[Role, Snapshot]:
        run, study = self.run, self.run.study
        if not study.folds:
            if study.baselines:
                _have_all(run, fitted.roster, queries.TrainAlone(run.initial))
            return {}
        roles: list[Role] = ["kept"]
        if any(fit.kept.round != fit.state.last.round for fit in self._scored.values()):
            roles.append("last")
        if run.roles.has_site_models:
            roles.append("averaged")
        self._together({fold: partial(self._keep, fold, roles) for fold in self._fits})
        if not self._scored:
            self._leave_each_site_out(fitted)
        models = [model for fit in self._fits.values() for model in (fit.kept, fit.state.last)]
        parts = [digest_of_tensors(model.weights.without(run.roles.frozen)) for model in models]
        asked = f"{parts} {study.unit} {study.unit_pooling}"  # whose thresholds are kept with them
        digest = hashlib.sha256(asked.encode()).hexdigest()
        return {role: AtSites.of(fitted.kept, role, digest) for role in roles}

    def unit_threshold(self, fit: RealFit, fitted: Fit) -> float | None:
        study, kept = fit.study, fitted.kept
        if study.classes:
            return None
        units = queries.UnitRequest(study.unit, study.unit_pooling, kept.decision.threshold)
        query = queries.ValidateUnits(kept.weights, kept.accepted, kept.decision, units)
        trainers = {site: member for site, member in fitted.roster.items() if member.trains}
        counts = _have_all(fit, trainers, query)["histogram"].numpy()
        return threshold_of_units(counts, study, kept.decision.threshold)

    def by_fold(
        self, evidence: FromSums, tested: Snapshot, summary: TestSummary, roster: Roster
    ) -> list[Fold]:
        study, none = self.run.study, unscored(len(self.run.study.classes))
        if study.leaves_sites_out:
            scores: list[Scored] = [summary.sites[site] for site in self.run.header.sites]
        elif self._can_masks_hide_each_fold(roster):
            scores = evidence.by_fold(tested, len(self._fits))
        else:
            scores = [none] * len(self._fits)
        kept = [fit.kept for fit in self._scored.values()]  # none, where sites left themselves out
        return [
            Fold(
                test=scored.test,
                intervals=scored.intervals,
                fold=number,
                folder="",
                sites=[self.run.header.sites[number - 1]] if study.leaves_sites_out else [],
                selected_round=model.round if model else 0,
                threshold=model.decision.threshold if model and not study.classes else None,
            )
            for number, (scored, model) in enumerate(zip_longest(scores, kept), start=1)
        ]

    def marks(self) -> Marks | None:
        return pooled_marks(
            marks_at(fold.aggregator, fit.roster, fit.kept.weights, {})
            for fold, fit in self._scored.items()
        )

    def warnings(self, known: list[str]) -> list[str]:
        target, study = self.run.model.signature.target, self.run.study
        pairs, withholders = [], list[str]()
        for fold, fit in self._scored.items():
            by_site = withheld_by_site(
                {s: m for s, m in fit.roster.items() if m.trains}, target, study
            )
            withholders += by_site
            told = {*known, *by_site.values()}
            texts = with_rounds_joined(fit.state.warnings)
            pairs += [(text, fold.header.fit) for text in texts if text not in told]
        by_text = gather(pairs, lambda pair: pair[0]).items()
        warnings = [f"In fold {', '.join(n for _, n in folds)}: {text}" for text, folds in by_text]
        if withholders:
            warnings.append(
                f"In the folds, {some_of(list(dict.fromkeys(withholders)))} left a class of too "
                "few patients out of training or validation."
            )
        return warnings

    def can_compare_with_alone(self, roster: Roster) -> bool:
        """Under masks, the gain must be over all sites with pairs to rank, and those be several."""
        if not self.run.study.secure_aggregation:
            return True
        ranked = [
            site for site, m in roster.items() if np.count_nonzero(m.disclosed_in("test")) > 1
        ]
        rosters = [fit.roster for fit in self._fits.values()] or [roster]
        return len(ranked) > 1 and all(r[site].trains for r in rosters for site in ranked)

    @property
    def _scored(self) -> dict[RealFit, Fit]:
        """The folds whose scores are the run's, which those named seen-N are not."""
        return {fold: fit for fold, fit in self._fits.items() if fold.header.fit.isdecimal()}

    def _roster_of(self, fold: RealFit) -> Roster:
        if (path := fold.checkpoints / ENROLMENT).exists():
            roster = load_roster(path)[1]
        else:
            roster = enrol(fold.aggregator, in_turn=False, sites=fold.header.sites)
            save_roster(path, fold.header.run, roster := fold.protection.with_terms(roster, {}))
        fold.settle(roster)
        return roster

    def _keep(self, fold: RealFit, roles: list[Role]) -> None:
        fit, study, is_scored = self._fits[fold], fold.study, fold in self._scored
        models: dict[Role, Snapshot] = {
            "kept": fit.kept,
            "last": fit.state.last,
            "averaged": replace(fit.kept, accepted={}),
        }
        models = {role: models[role] for role in roles} if is_scored else {"seen": fit.kept}
        is_by_patient = fold.header.fit in self._plan.by_patient  # a left-out site has no model
        if is_by_patient and study.personal_heads:
            models["personal"] = fit.kept
        of_units = self.unit_threshold(fold, fit) if study.unit and is_scored else None
        for role, model in models.items():
            decided = (
                model.decision,
                role,
                model.decision.threshold if of_units is None else of_units,
            )
            _have_all(
                fold, fit.roster, queries.KeepPredictions(model.weights, model.accepted, *decided)
            )
        if is_by_patient and study.baselines:
            _have_all(fold, fit.roster, queries.TrainAlone(fold.initial))

    def _leave_each_site_out(self, fitted: Fit) -> None:
        """Hands the head's masked totals to the sites, each of which takes its own terms out."""
        run, weights = self.run, fitted.kept.weights
        if (done := run.checkpoints / "sites-were-left-out").exists():
            return
        coordinator = run.protection.coordinator(run.aggregator, fitted.roster)
        if not (coordinator.balance.within_sites or run.study.classes):
            raise OncofedError(
                "Too few sites hold both classes for each to be left out under masks. Give --folds "
                "5 in the place of --folds sites, with a new --out."
            )
        head = head_totals(run.aggregator, coordinator.trainers, weights, coordinator.balance)
        _have_all(
            run,
            fitted.roster,
            queries.KeepLeftOut(weights, coordinator.balance, head.counts, head.totals),
        )
        write_bytes(done)

    def _can_masks_hide_each_fold(self, roster: Roster) -> bool:
        """Says whether no class's total is one site's own: in a fold, or left over from them all.

        A site that withholds a class in one fold may withhold it in any other too. The whole test,
        less the folds, is what the sites withheld.
        """
        if not self.run.study.secure_aggregation:
            return True
        by_fold = [[fit.roster[site] for site in roster] for fit in self._fits.values()]
        counts = np.array([[member.counts_in("test") for member in r] for r in by_fold])
        too_few = np.array([[member.below_minimum_in("test") for member in r] for r in by_fold])
        is_tested = np.array([member.disclosed_in("test") for member in roster.values()]) > 0
        has_leftovers = is_tested & too_few.any(axis=0)  # (sites, classes)
        is_sure = is_tested & ~has_leftovers & (counts > 0)  # (folds, sites, classes)
        is_covered = (is_sure.sum(axis=1) > 1) | ~(is_tested & (counts > 0)).any(axis=1)
        return bool(is_covered.all() and (has_leftovers.sum(axis=0) != 1).all())

    def _together(self, jobs: Mapping[RealFit, Callable[[], _Result]]) -> list[_Result]:
        """Runs the jobs in step if their replies are small, and else in turn."""
        run = self.run
        trained = run.initial.without(run.roles.frozen).nbytes
        # The largest replies: half a square of the features, or an update with a method's terms.
        of_fit = 4 * run.initial[HEAD_WEIGHT].shape[1] ** 2 + 4 * trained + 2**23
        if len(jobs) < 2 or of_fit * len(jobs) * len(run.header.sites) > _MOST_BYTES_IN_STEP:
            return [job() for job in jobs.values()]
        try:
            for fit in jobs:
                fit.remote.n_fits_in_step = len(jobs)
            return in_step({fit.lane: job for fit, job in jobs.items()}, _MOST_BYTES_IN_STEP)
        finally:
            run.remote.n_fits_in_step = 1


class CoxFits(FoldFits):
    """In an exact study of survival, each fit also gives the heads of the image and the rest."""

    def predict(self, fitted: Fit) -> dict[Role, Snapshot]:
        fits = self._fits or {self.run: fitted}
        self._together({fit: partial(self._keep_risks, fit, done) for fit, done in fits.items()})
        return {}

    def _keep_risks(self, fit: RealFit, fitted: Fit) -> None:
        for role, model in models_in(fitted.state).items():
            if self._fits or role != "kept":  # which the test itself predicts by
                _have_all(
                    fit, fitted.roster, queries.KeepRisks(model.weights, model.decision, role)
                )
        if fit.study.baselines:
            _have_all(fit, fitted.roster, queries.TrainAlone(fit.initial))


def further_models_of(run: RealFit) -> FurtherModels:
    if run.study.epsilon:
        return HeadsFromTotals(run)
    return CoxFits(run) if run.study.is_of_survival else FoldFits(run)


def _have_all(fit: RealFit, roster: Roster, query: queries.Query) -> Tensors:
    """Returns the total of all the sites that are left, and raises if any of them fails."""
    summed = fit.aggregator.total(query, [site for site in roster if site in fit.lane.members])
    if failures := summed.failures:
        raise OncofedError(
            f"{some_of(described(failures), 3, ' ')} The models are trained: run the same command "
            "again to test them."
        )
    return summed.sums


def _check_have_the_same_trainers(rosters: list[Roster]) -> None:
    trainers = [{site for site, member in roster.items() if member.trains} for roster in rosters]
    if trainers and (uneven := set.union(*trainers) - set.intersection(*trainers)):
        raise OncofedError(
            f"{some_of(sorted(uneven))} would train some folds only, and masks could not hide "
            "that. Leave such a site out with --without NAME, and a new --out."
        )
