import cv2
import numpy as np
import pytest
import torch
from federations import Direct, run
from making import class_folders, save, texture
from transformers import AutoModel

import oncofed
from oncofed.base.seeds import stream
from oncofed.data.images.made_up_masses import film_with_masses
from oncofed.modalities.heat import heat_of
from oncofed.modalities.marks import attention_on, marks_on
from oncofed.models.file import read_model
from oncofed.models.hub.names import DEFAULT_ENCODER
from oncofed.models.hub.published import blueprint_of, read_blueprint
from oncofed.runs.learner import model_for, with_first_finder
from oncofed.study.schema import Study


def test_the_default_encoders_layers_are_those_that_its_makers_publish():
    assert blueprint_of(DEFAULT_ENCODER) == read_blueprint(DEFAULT_ENCODER)


@torch.no_grad()
def test_depths_are_the_token_the_mean_and_the_spread_as_transformers_computes_them():
    ours = model_for(Study(model=DEFAULT_ENCODER, pooling="depths", image_size=518)).eval()
    pixels = torch.randint(256, (1, 518, 518, 3), generator=torch.Generator().manual_seed(0))
    theirs = AutoModel.from_pretrained(DEFAULT_ENCODER).eval()
    images = ((pixels - ours.encoder.mean) / ours.encoder.deviation).permute(0, 3, 1, 2)
    layers = map(theirs.layernorm, theirs(images, output_hidden_states=True).hidden_states[3::3])
    parts = [(x[:, 0], x[:, 1:].mean(1), x[:, 1:].std(1, correction=0)) for x in layers]
    torch.testing.assert_close(
        ours.features(pixels), torch.cat(sum(parts, ()), 1), atol=2e-3, rtol=1e-3
    )


@pytest.mark.parametrize("most", [16, 50, 100, 10_000])
def test_a_head_of_summed_features_is_a_head_of_every_feature(most):
    model = model_for(Study(model="test_resnet", weights="none", image_size=32, most_features=most))
    pixels = torch.randint(256, (3, 32, 32, 3), generator=torch.Generator().manual_seed(0))
    wide = model.eval().on_every_feature()
    assert model.head.in_features <= most and wide.head.in_features == model.n_features
    torch.testing.assert_close(wide(pixels), model(pixels))


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_site_sends_under_20_mb_for_the_head_of_a_resnet_50(tmp_path, is_masked):
    sites = [
        class_folders(tmp_path / n, seed, benign=8, malignant=8) for seed, n in enumerate("abc")
    ]
    link = Direct(sites, tmp_path / "at").with_roster()
    settings = {
        "recipe": "auto",
        "model": "resnet50",
        "frozen_stages": "all",
        "batchnorm": "frozen",
    }
    run(link, tmp_path / "run", secure_aggregation=is_masked, rounds=0, **settings)
    assert 10e6 < sum(len(reply) for site, _, reply in link.sent if site == "a") < 20e6


@torch.no_grad()
def test_a_finder_of_made_up_masses_marks_new_ones():
    study = Study(model=DEFAULT_ENCODER, pooling="masses", image_size="112x196")
    model, random, hits = with_first_finder(model_for(study), study), stream(1, "other films"), []
    for _ in range(20):
        film, is_mass = film_with_masses(112, 196, random)
        patches = model.patches(torch.tensor(np.dstack([film] * 3))[None])[0].numpy()
        x, y = marks_on(attention_on(model, patches))[0]
        rows, columns = np.nonzero(is_mass)
        hits.append(np.hypot(rows - y * 196, columns - x * 112).min() < 5)
    assert np.mean(hits) >= 0.8  # where a fifth of the film lies that near to a mass, at most


def test_the_default_heat_map_follows_the_finding_and_not_a_fixed_place(tmp_path, no_report):
    def image(seed, corner):
        pixels = texture(seed, 84, blur=2, colour=True)
        if corner is not None:
            cv2.circle(pixels, corner, 9, (30, 10, 60), -1)
        return pixels

    corners = [(x, y) for x in (18, 66) for y in (18, 66)]
    for n in range(60):
        name, corner = ("malignant", corners[n // 2 % 4]) if n % 2 else ("benign", None)
        save(tmp_path / f"data/{name}/{n}.png", image(n, corner))
    plain = {"image_size": 84, "find_copies": False, "report_images": False, "threads": 1}
    oncofed.train(tmp_path / "data", out=tmp_path / "run", **plain)
    model = read_model(tmp_path / "run/model.safetensors")[0]
    for seed, (x, y) in enumerate(corners, start=100):
        row, column = divmod(heat_of(model, image(seed, (x, y))).argmax(), 84)
        assert np.hypot(row - y, column - x) < 24
