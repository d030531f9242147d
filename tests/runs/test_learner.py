from importlib.resources import files

import torch
from scipy.stats import kstest

from oncofed import Study
from oncofed.runs.learner import model_for
from oncofed.study.given import given_settings


def test_a_pytorch_head_is_uniform_within_pytorchs_bound_and_follows_the_seed_alone():
    def model(**settings):
        return model_for(Study(recipe="paper", weights="none", image_size=32, **settings))

    usual, first, again, other = model(), *(model(head="pytorch", seed=s) for s in (0, 0, 1))
    weights, bound = first.head.weight.detach().flatten(), 512**-0.5
    assert kstest(weights, "uniform", (-bound, 2 * bound)).pvalue > 0.01
    assert first.head.weight.equal(again.head.weight)
    assert not first.head.weight.equal(other.head.weight)
    assert all(map(torch.equal, usual.encoder.parameters(), first.encoder.parameters()))


def test_the_studies_presets_have_pytorchs_head_but_leave_the_robust_recipe_its_own():
    for preset in ("transfer", "aggregation"):
        given = given_settings(files("oncofed") / f"presets/{preset}.toml", {})
        given = given.without(given.values.keys() - {"recipe", "weights", "head"})
        assert given.study().head == "pytorch"
        assert given.study(recipe="robust", rounds=0).head == "closed-form"
