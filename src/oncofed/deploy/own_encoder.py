"""A site's own copy of a published encoder, whose licence may bar passing it on."""

from collections.abc import Sequence

from oncofed.base.errors import OncofedError
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.deploy.weight_bundles import WeightBundle, frozen_names
from oncofed.federation.failures import Code, RefusalError
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.names import weights_of
from oncofed.models.roles import roles_of
from oncofed.runs.learner import model_for
from oncofed.study.schema import Study


def own_bundle(
    folders: Sequence[str], study: Study, blueprint: Blueprint, digest: str
) -> WeightBundle:
    """Returns the frozen tensors, from whichever folder gives those that the coordinator has."""
    causes = []
    for folder in folders:
        local_study = study.model_copy(update={"model": folder, "weights": "imagenet"})
        try:
            model = model_for(local_study, blueprint=blueprint)
        except OncofedError as error:
            causes.append(str(error))
            continue
        names = frozen_names(roles_of(model, study.batchnorm), is_published=True)
        if digest_of_tensors(tensors := weights_of(model).only(names)) == digest:
            return WeightBundle(digest, tensors)
        causes.append(f"{folder} holds other weights than the study's {study.model!a:.100}.")
    raise RefusalError(Code.ENCODER, " ".join(causes))
