"""What every modality must do."""

import numpy as np
import pytest
import torch
from films import OF_FILMS, screening_unit
from making import TINY
from slides import bag_table

from oncofed.modalities import MODALITIES, modality_of
from oncofed.models.file import Metadata
from oncofed.runs.learner import model_for
from oncofed.runs.partition import partition, survey_for
from oncofed.study.schema import Study


@pytest.fixture(scope="module", params=[kind.__name__ for kind in MODALITIES.values()])
def given(request, tmp_path_factory):
    """A modality with an untrained model, some examples, and their study."""
    root = tmp_path_factory.mktemp("modality")
    films, boxes = screening_unit(root, patients=8)
    settings = {
        "Images": TINY | {"data": films},
        "Lesions": OF_FILMS | {"data": films, "boxes": boxes},
        "Bags": TINY | {"data": bag_table(root / "bags", (8, 8), names=("benign", "malignant"))},
    }
    study = Study(**settings[request.param])
    dealt = partition(study, survey_for(study))
    modality = modality_of(model_for(study, dealt.signature).eval())
    assert type(modality).__name__ == request.param
    return modality, dealt.examples(list(dealt.sites), "train"), study


def test_features_depend_neither_on_their_neighbours_nor_on_the_cache(given):
    modality, examples, _ = given
    together = modality.features(examples, range(5), None)
    assert together.shape == (5, modality.model.head.in_features) and together.std(axis=0).any()
    for stored_as in (None, modality.identity(), modality.identity()):
        assert (modality.features(examples, [3], stored_as) == together[3]).all()


def test_the_identity_changes_with_every_weight_but_the_heads(given):
    modality, _, study = given
    modality = modality_of(model_for(study, modality.model.signature))
    for name, tensor in modality.model.state_dict().items():
        if tensor.is_floating_point() and tensor.numel():
            before = modality.identity()
            tensor += 1
            assert (modality.identity() == before) == name.startswith("head."), name


def test_the_graph_takes_its_trial_input_and_gives_the_models_features(given):
    modality = given[0]
    values = torch.from_numpy(modality.trial_input()[2]).float()
    with torch.no_grad():
        features, *further = modality.graph(values)
        assert torch.allclose(features, modality.model.features(values))
    assert len(further) == len(modality.further_outputs)


def test_it_describes_itself_and_its_examples(given):
    modality, examples, study = given
    assert modality.metadata("name", study.preparation).keys() <= Metadata.model_fields.keys()
    picture = modality.explanation(examples, 0, 1)
    assert picture is None or (picture.dtype, picture.shape[2]) == (np.uint8, 3)
    films, hits, patients = modality.count_hits(examples, None)
    assert max(hits, patients) <= films == sum(bool(image.boxes) for image in examples.images)
