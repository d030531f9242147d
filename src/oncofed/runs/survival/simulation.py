"""`oncofed train`, for survival. A fold's head takes seconds, so a fold is no run of its own."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median_high

import numpy as np

from oncofed.base.events import log
from oncofed.base.wording import some_of
from oncofed.data.account import ClassCounts, SplitCounts
from oncofed.data.columns.subgroups import subgroups_of
from oncofed.data.survey import Survey
from oncofed.federation.coordinator.cox import models_in
from oncofed.federation.coordinator.roster import enrol
from oncofed.metrics.survival.concordance import pair_sums, share_of, sizes_of
from oncofed.runs import folder as files
from oncofed.runs.evaluation.analyses import cohort_parts
from oncofed.runs.federation import Fit
from oncofed.runs.fit import fit, train_model
from oncofed.runs.folder import RunFolder
from oncofed.runs.learner import learner_for
from oncofed.runs.partition import Partition, partition
from oncofed.runs.predictions import ImagePredictions
from oncofed.runs.results.survival import SurvivalResults, SurvivalTest
from oncofed.runs.simulation.baselines import baselines
from oncofed.runs.simulation.federation import Simulation
from oncofed.runs.simulation.time_estimate import announce_time
from oncofed.runs.simulation.train import simulated
from oncofed.runs.survival.finish import Findings, finish, too_few_events
from oncofed.runs.survival.from_predictions import (
    ImageRisks,
    event_rates,
    scored_test,
    within_sites,
)

_SITE_ALONE = "site"  # stands among the models for knowing only each patient's site
_UNIT_GAP = 8  # between two sites' longest times. Months for days give 30, and years for months 12.
_FEWEST_TO_COMPARE = 10  # images


def simulate(data: Partition, survey: Survey, folder: RunFolder) -> SurvivalResults:
    """Fits the final model and any folds, or goes on from their checkpoints, and scores them."""
    started, study = time.perf_counter(), data.study
    units = _sites_in_another_unit(data)
    warnings = data.warnings + units + _sites_without_events(data)
    data = replace(data, warnings=warnings, alarms=data.alarms + units)
    for warning in data.warnings:
        log.warning(warning)
    with simulated(data, folder, "Federation", Simulation) as final:
        announce_time(data, final.learner, folder)
        fitted = fit(final)
        fits = _folds(final, survey) if study.cross_validates else [_Fitted(final, fitted)]
        by_fit = [one.predictions() for one in fits]
        names = dict.fromkeys(name for predictions in by_fit for name in predictions)
        joined = {n: ImagePredictions.joined(p[n] for p in by_fit if n in p) for n in names}
        kept, by_site = joined.pop("kept"), joined.pop(_SITE_ALONE)
        risks = ImageRisks.of(kept, joined)
        risks.write(folder.draft / files.PREDICTIONS)
        for name in risks.rivals:
            risks.write(folder.draft / files.OTHER_PREDICTIONS / f"{name}.csv", name)
        cohort = [replace(i, split="test") if study.cross_validates else i for i in data.images]
        subgroups = subgroups_of(cohort, study.subgroup)
        final.learner.load(fitted.kept.weights)
        outcome, covariates = data.signature.outcome, final.model.covariates
        shown = _disclosed(risks, study.min_class_images)
        test = scored_test(shown, _counts_of(data), outcome, covariates, subgroups)
        test = _with_folds_and_sites(test, shown, ImageRisks.of(by_site, {}), data)
        account, warnings = final.account(fitted.roster)
        warnings = warnings + _withheld_from_folds(data, shown)
        further = {
            "cohort": cohort_parts(cohort, subgroups, [c.column for c in covariates.columns])
        }
        findings = Findings("train", test, account, warnings, data.alarms, further=further)
        data.cache.trim()
        return finish(final, fitted, findings, folder, started)


@dataclass(frozen=True)
class _Fitted:
    """One fit that has test images: the holdout's, or a fold's."""

    simulation: Simulation
    fit: Fit

    def predictions(self) -> dict[str, ImagePredictions]:
        """Returns the predictions of its model, and of each one that it is set against."""
        simulation, sites = self.simulation, self.simulation.sites
        predictions: dict[str, ImagePredictions] = {
            role: ImagePredictions.joined(
                simulation.predict(name, model, site.images["test"]) for name, site in sites.items()
            )
            for role, model in models_in(self.fit.state).items()
        }
        predictions[_SITE_ALONE] = self._by_site_alone(predictions["kept"])
        has_baselines = simulation.study.baselines and len(sites) > 1
        return predictions | (baselines(simulation) if has_baselines else {})

    def _by_site_alone(self, tested: ImagePredictions) -> ImagePredictions:
        """Gives each test image its site's rate of events in training."""
        sites = list(self.simulation.sites)
        training = self.simulation.partition.examples(sites, "train")
        places = np.array([sites.index(image.site) for image in training.images], int)
        rates = event_rates(places, training.times, training.labels, len(sites))
        risks = rates[[sites.index(image.site) for image in tested.images]]
        return replace(tested, predictions=replace(tested.predictions, probabilities=risks))


def _folds(final: Simulation, survey: Survey) -> Iterator[_Fitted]:
    whole = final.partition
    for number in range(1, max(image.fold for image in whole.images) + 1):
        data = partition(whole.study.model_copy(update={"fold": number}), survey)
        learner, initial = final.learner, final.initial
        if data.signature != whole.signature:  # as where a fold's training lacks a category
            learner = learner_for(
                data.study, learner.device, data.cache, learner.arithmetic, data.signature
            )
            initial = learner.read()
        members = {site: [site] for site in data.sites}
        checkpoints = final.checkpoints / files.FOLDS / str(number)
        fold = Simulation(
            f"Fold {number}", data, members, learner, final.method, initial, checkpoints
        )
        state = train_model(fold, roster := enrol(fold.aggregator))
        yield _Fitted(fold, Fit(roster, state, state.last))


def _counts_of(data: Partition) -> dict[str, SplitCounts]:
    if data.study.cross_validates:
        return {site: {"test": ClassCounts.of(images)} for site, images in data.sites.items()}
    return {site: data.counts(site) for site in data.sites}


def _disclosed(risks: ImageRisks, minimum: int) -> ImageRisks:
    """Leaves out the sites that a real study would, so that the scores agree."""
    sites = risks.kept.sites
    enough = [s for s in np.unique(sites) if sizes_of(risks.kept.only(sites == s))[2] >= minimum]
    return risks.only(np.isin(sites, enough))


def _withheld_from_folds(data: Partition, shown: ImageRisks) -> list[str]:
    """Warns of the sites that the folds' scores lack. A holdout's are known from its enrolment."""
    sites = sorted(data.sites.keys() - set(shown.kept.sites))
    if not (sites and data.study.cross_validates):
        return []
    warning = too_few_events(sites, "gave no test scores", data.study.min_class_images)
    log.warning(warning)
    return [warning]


def _with_folds_and_sites(
    test: SurvivalTest, risks: ImageRisks, by_site: ImageRisks, data: Partition
) -> SurvivalTest:
    """Adds each fold's scores, and what knowing only the site would give."""
    changes: dict[str, object] = {}
    if data.study.cross_validates:
        folds, horizon = np.array([i.fold for i in risks.images]), data.signature.outcome.horizon
        numbers = range(1, max(image.fold for image in data.images) + 1)
        changes["folds"] = [within_sites(risks.kept.only(folds == n), horizon) for n in numbers]
    if len(data.sites) > 1 and not data.study.leaves_sites_out:
        changes["site_only_c_index"] = share_of(pair_sums([by_site.kept])).value
    return test.model_copy(update=changes)


def _sites_without_events(data: Partition) -> list[str]:
    sites = [site for site, images in data.sites.items() if not any(i.label for i in images)]
    warning = (
        f"No patient had the event at {some_of(sites)}. A patient is only compared within a site, "
        "so such a site adds to neither the model's ranking nor the c-index."
    )
    return [warning] * bool(sites)


def _sites_in_another_unit(data: Partition) -> list[str]:
    longest = {
        site: max(image.time or 0 for image in images)
        for site, images in data.sites.items()
        if len(images) >= _FEWEST_TO_COMPARE
    }
    usual = median_high([*longest.values()] or [0])
    odd = [s for s, time in longest.items() if max(time, usual) > _UNIT_GAP * min(time, usual)]
    alarm = (
        f"The follow-up at {some_of(odd)} is far shorter or longer than at the other sites. Check "
        f"that {data.study.time_column} has one unit everywhere, or the stated risks are wrong."
    )
    return [alarm] * bool(odd)
