"""The coordinator's end of a real study of survival."""

import time
from dataclasses import replace

from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.deploy.enrolment import RealStudy
from oncofed.deploy.further_models import further_models_of
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.coordinator.roster import Roster
from oncofed.models.covariates import DEVIATION, Covariates
from oncofed.runs.federation import Fit
from oncofed.runs.fit import input_check_of, train_model
from oncofed.runs.folder import RunFolder
from oncofed.runs.results.survival import SurvivalResults
from oncofed.runs.survival.finish import Findings, finish
from oncofed.runs.survival.from_sites import evidence_for


def run_survival(sites: RealStudy, folder: RunFolder) -> SurvivalResults:
    """Enrols the sites, fits the model and any folds, and has the sites test them."""
    started, roster, further = time.perf_counter(), sites.enrol(), further_models_of(sites)
    state = further.train_beside(lambda: train_model(sites, roster))
    fitted = Fit(roster, state, state.last, input_check_of(sites, roster, state))
    further.predict(fitted)
    counted_once = {s: m.only("test") for s, m in roster.items()} if sites.study.folds else roster
    findings = findings_at(sites, counted_once, fitted.kept, "federation")
    if withdrawals := sites.desk.withdrawals(roster):
        findings = replace(findings, further={"withdrawals": withdrawals})
    return finish(sites, fitted, findings, folder, started)


def findings_at(sites: RealStudy, roster: Roster, model: Snapshot, kind: str) -> Findings:
    """Tests a model at the sites. roster: in which no image is counted twice."""
    covariates = _covariates_of(sites, model.weights)
    evidence = evidence_for(sites.study)(sites.study, sites.aggregator, roster, model, covariates)
    test, account = evidence.test(), sites.account_of(roster)
    for warning in evidence.warnings:
        log.warning(warning)
    warnings = sites.warnings + evidence.warnings
    return Findings(kind, test, account, warnings, failures=evidence.failures)


def _covariates_of(sites: RealStudy, weights: Tensors) -> Covariates:
    covariates = Covariates(sites.model.signature.covariates)
    if covariates.columns:
        covariates.deviation = weights[DEVIATION]
    return covariates
