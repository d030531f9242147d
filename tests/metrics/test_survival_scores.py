"""The scores and the fit of survival, against scikit-survival and statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
from sksurv.compare import compare_survival
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv
from statsmodels.duration.hazard_regression import PHReg

from oncofed.algorithms.heads.cox import fit_cox
from oncofed.metrics.survival import hazard_ratios, noisy
from oncofed.metrics.survival.concordance import gain_of, pair_sums, share_of, within
from oncofed.metrics.survival.cox import PartialLikelihood
from oncofed.metrics.survival.follow_up import FollowUp, risk_of
from oncofed.metrics.survival.life_table import Z_95, LifeTable, binned_counts
from oncofed.privacy.budget import patient_weights

HORIZON = 10.5
each_seed = pytest.mark.parametrize("seed", range(4))


def cohort(seed, size=150, sites=1, tied=True):
    """Its risks are the true ones. Rounding ties many of the times, and many of the risks."""
    random = np.random.default_rng(seed)
    log_hazards, site = random.normal(size=size).round(1 if tied else 9), np.arange(size) % sites
    ends = random.exponential(20 / np.exp(log_hazards + site))
    censored = random.exponential(30, size)
    times = np.ceil(np.minimum(ends, censored)) if tied else np.minimum(ends, censored)
    risks, is_high = risk_of(log_hazards + np.log(HORIZON / 20)), (log_hazards > 0).astype(int)
    return FollowUp(times, (ends <= censored).astype(int), risks, is_high, np.arange(size), site)


def outcomes(follow_up):
    return Surv.from_arrays(follow_up.events, follow_up.times)


@each_seed
def test_the_c_index_within_sites_weighs_each_sites_by_its_pairs(seed):
    patients, right, pairs = cohort(seed, sites=3), 0, 0
    for site in (patients.only(patients.sites == n) for n in range(3)):
        share, *counts, _ = concordance_index_censored(site.events > 0, site.times, site.risks)
        assert share_of(pair_sums([site])).value == pytest.approx(share)
        right, pairs = right + share * sum(counts), pairs + sum(counts)
    assert share_of(within(patients.sites, [patients])).value == pytest.approx(right / pairs)


@each_seed
def test_the_auc_at_the_horizon_allows_for_censoring(seed):
    patients = cohort(seed)
    (auc,), _ = cumulative_dynamic_auc(*[outcomes(patients)] * 2, patients.risks, HORIZON)
    assert share_of(pair_sums([patients], HORIZON)).value == pytest.approx(auc)


def test_intervals_hold_the_truth_about_95_times_in_100_and_copies_do_not_narrow_them():
    def sums_of(patients):
        blurred = patients.log_hazards + np.random.default_rng(1).normal(size=len(patients.risks))
        return within(patients.sites, [patients, replace(patients, risks=risk_of(blurred))])

    drawn = [sums_of(cohort(seed, 90, sites=3)) for seed in range(10, 310)]
    found = [share_of(sums) for sums in drawn]
    truth = np.mean([one.value for one in found])
    assert 0.92 < np.mean([one.interval[0] < truth < one.interval[1] for one in found]) < 0.99
    gains = [gain_of(sums, 1) for sums in drawn]
    truth = np.mean([one.value for one in gains])
    assert 0.92 < np.mean([one.interval[0] < truth < one.interval[1] for one in gains]) < 1
    patients = cohort(0)
    once, thrice = (pair_sums([patients.only(np.arange(150).repeat(n))]) for n in (1, 3))
    assert share_of(thrice).interval == pytest.approx(share_of(once).interval)


@each_seed
def test_the_curve_is_kaplan_and_meiers_with_greenwoods_interval(seed):
    patients = cohort(seed)
    table = LifeTable.of(patients, 4)
    times, shares, ends = kaplan_meier_estimator(
        patients.events > 0, patients.times, conf_type="log-log"
    )
    curve, is_inside = table.curve(), (shares > 0) & (shares < 1)
    assert (table.ends == times).all() and curve[:, 0] == pytest.approx(shares, abs=1e-6)
    assert curve[is_inside, 1:] == pytest.approx(ends.T[is_inside])
    assert table.at_risk[:-1].tolist() == [(patients.times >= time).sum() for time in times]
    assert table.risk_by(HORIZON).value == pytest.approx(1 - shares[times <= HORIZON][-1])
    assert table.risk_by(1e4).value is None or shares[-1] == 0


def test_real_sites_coarser_tables_give_nearly_the_same():
    patients = cohort(0, 2000, tied=False)
    exact = LifeTable.of(patients, 4)
    binned = LifeTable.of_binned(binned_counts(patients, HORIZON), HORIZON)
    coarse = noisy.read_table(noisy.table(patients, np.ones(2000), HORIZON), 0, HORIZON)
    for table in (binned, coarse):
        assert table.risk_by(HORIZON).value == pytest.approx(exact.risk_by(HORIZON).value, abs=0.01)
        assert table.risks.sum() == pytest.approx(patients.risks.sum(), rel=0.01)
    pooled = share_of(pair_sums([patients])).value
    assert binned.pooled_c_index().value == pytest.approx(pooled, abs=0.01)


@each_seed
def test_petos_hazard_ratio_has_the_log_rank_tests_significance(seed):
    patients = cohort(seed, tied=False)
    ratio = LifeTable.of(patients, 1).peto_hazard_ratio()
    z = Z_95 * np.log(ratio.value) / np.log(ratio.interval[1] / ratio.value)
    assert z**2 == pytest.approx(compare_survival(outcomes(patients), patients.is_high)[0])


@each_seed
def test_hazard_ratios_from_sites_sums_are_those_of_a_stratified_cox_model(seed):
    patients = cohort(seed, 240, sites=3)
    covariates = np.random.default_rng(seed).normal(size=(240, 2)) + patients.risks[:, None]

    def terms_at(coefficients):
        parts = [(patients.only(r), covariates[r]) for r in patients.sites == np.c_[:3]]
        return sum(hazard_ratios.hazard_terms(p, p, x, coefficients) for p, x in parts)

    coefficients, covariance = hazard_ratios.fitted(terms_at, np.ones(5, bool))
    designs = patients.is_high, patients.log_hazards, np.c_[patients.is_high, covariates]
    fits = [
        PHReg(patients.times, np.c_[design] * 1.0, patients.events, strata=patients.sites).fit()
        for design in designs
    ]
    assert coefficients == pytest.approx(np.concatenate([f.params for f in fits]), abs=1e-4)
    errors = np.concatenate([fit.bse for fit in fits])
    assert covariance.diagonal() ** 0.5 == pytest.approx(errors, rel=1e-3)


@each_seed
def test_the_head_is_scikit_survivals_ridge_cox_model(seed):
    patients, random = cohort(seed), np.random.default_rng(seed)
    inputs = (random.normal(size=(150, 8)) + patients.log_hazards[:, None]) * np.arange(1, 9)

    def at(row):
        return PartialLikelihood(patients.times, patients.events, np.ones(150), inputs @ row)

    def likelihoods(rows):
        return np.array([at(rows[0]).value]), at(rows[0]).gradient(inputs)[None]

    start, events = at(np.zeros(8)), patients.events.sum()
    information = start.information(inputs)
    (ours,) = fit_cox(information, start.gradient(inputs), events, 0, likelihoods, 0.05)
    spreads = information.diagonal() ** 0.5
    penalties = 0.05 * 8 * (spreads + 0.05 * spreads.mean()) ** 2
    theirs = CoxPHSurvivalAnalysis(alpha=penalties).fit(inputs, outcomes(patients)).coef_
    assert ours == pytest.approx(theirs, rel=0.01, abs=1e-4)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 40])
def test_no_patient_moves_a_noisy_count_by_more_than_one(size):
    random, largest = np.random.default_rng(size), 0

    def counts(models, rows):
        models = [model.only(rows) for model in models]
        weights = patient_weights(models[0].groups)
        parts = noisy.both_ranks(models, weights, 2.5), noisy.table(models[0], weights, 2.5)
        return [np.concatenate([array.ravel() for array in part.values()]) for part in parts]

    for _ in range(150):
        groups = np.sort(random.integers(size + 1, size=2 * size + 1))
        times = random.permutation(len(groups)) if random.random() < 0.5 else groups
        events = (random.random(len(groups)) < random.choice([0.2, 1])).astype(int)
        risks = [np.where(groups == 0, random.integers(2), 1 / (2 + times)) for _ in range(3)]
        models = [
            FollowUp(times * 1.0, events, r, (r > 0.3).astype(int), groups, groups * 0)
            for r in risks[: random.integers(1, 4)]
        ]
        both = counts(models, groups >= 0), counts(models, groups > 0)
        for among, without in zip(*both, strict=True):
            largest = max(largest, np.linalg.norm(among - without))
    assert 0.7 < largest <= 1 + 1e-9
