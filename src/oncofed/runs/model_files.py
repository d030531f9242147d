"""Writes a run's models, and gives the final one to each site.

Under FedBN, model.safetensors is for new sites. It holds the mean of the kept round's participants'
statistics, but its threshold was chosen for the sites' own models.
"""

from typing import Any

from oncofed.data.account import DataAccount
from oncofed.federation import queries
from oncofed.federation.coordinator.checkpoint import Snapshot
from oncofed.federation.failures import Failure
from oncofed.modalities import modality_of
from oncofed.models.classifier import Classifier
from oncofed.models.file import (
    Metadata,
    UnitRule,
    fields_of,
    write_head,
    write_model,
)
from oncofed.models.hub.names import shown
from oncofed.models.input_check import InputCheck
from oncofed.runs import folder as files
from oncofed.runs.federation import Fit, Trainers
from oncofed.runs.folder import RunFolder
from oncofed.runs.results.model import UnitScores
from oncofed.study.schema import Study


def write_models(
    federation: Trainers,
    fitted: Fit,
    account: DataAccount,
    units: UnitScores | None,
    folder: RunFolder,
) -> dict[str, str]:
    """Writes the kept round's model and the last round's, and returns whom each file is for."""
    study, last, role = federation.study, fitted.state.last, _role(federation)
    models = {files.MODEL: (fitted.kept, role, units)}
    if fitted.kept.round != last.round:
        models[files.LAST_MODEL] = last, f"the last round's, {role}", None
    for name, described in models.items():
        has_kept_encoder = name == files.MODEL or federation.roles.has_frozen_encoder
        check = fitted.input_check if has_kept_encoder else None
        metadata = _metadata(study, federation.model, account, check, *described)
        is_small = study.rules.stores_heads_alone and has_kept_encoder and name != files.MODEL
        (write_head if is_small else write_model)(folder / name, described[0].weights, metadata)
    return {name: whose for name, (_, whose, _) in models.items()}


def deliver(
    federation: Trainers, fitted: Fit, account: DataAccount, units: UnitScores | None
) -> dict[str, Failure]:
    """Gives the model to the sites that are left, and returns those that it did not reach."""
    study, kept, aggregator = federation.study, fitted.kept, federation.aggregator
    described = fitted.input_check, kept, _role(federation), units
    metadata = _metadata(study, federation.model, account, *described)
    personal_heads = study.personal_heads and not study.fold  # a fold's are never used
    personal_heads &= study.rules.has_personal_heads_at(len(fitted.roster))
    delivery = queries.Deliver(kept.weights, kept.accepted, metadata, personal_heads)
    present = [site for site in fitted.roster if site in aggregator.transport.members]
    return aggregator.total(delivery, present).failures


def summing_of(model: Classifier) -> dict[str, Any]:
    """Returns the results' `features_summed`, unless the head reads each feature by itself."""
    return {"features_summed": model.features_summed} if model.features_summed > 1 else {}


def _role(federation: Trainers) -> str:
    is_averaged = federation.roles.has_site_models
    role = "averaged over sites, for new sites" if is_averaged else "shared by all sites"
    if federation.study.cross_validates:
        return f"the final model, of all folds' images and tested on none, {role}"
    return role


def _metadata(
    study: Study,
    model: Classifier,
    account: DataAccount,
    input_check: InputCheck | None,
    snapshot: Snapshot,
    role: str,
    units: UnitScores | None,
) -> Metadata:
    rule = units.model_dump(include=set(UnitRule.model_fields)) if units else {}
    return Metadata(
        **modality_of(model).metadata(shown(study.model), study.preparation),
        **fields_of(snapshot.decision),
        **vars(model.signature),
        class_names=account.class_names,
        round=snapshot.round,
        role=role,
        synthetic=account.synthetic,
        ambiguous_classes=account.ambiguous_classes,
        trained_on=account.trained_on,
        appearances=account.appearances,
        input_check=input_check,
        units=None if rule.get("threshold") is None else UnitRule(**rule),
    ).with_features_summed(model.features_summed)
