"""Audits of a real site's releases, with and without one extreme patient of many slides."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from federations import Direct, encoded
from scipy.special import ndtri
from scipy.stats import beta
from slides import write_features

from oncofed.algorithms.heads.private_head import PrivateHead, contrasts
from oncofed.base.tensors import Tensors
from oncofed.data.records import SPLITS
from oncofed.federation import queries, release
from oncofed.federation.failures import RefusalError
from oncofed.federation.site.private import count_patients
from oncofed.metrics.decision import Decision
from oncofed.privacy import noise
from oncofed.privacy.budget import Budget
from oncofed.privacy.identity import Keys
from oncofed.privacy.keystream import Keystream
from oncofed.training import private

WIDTH, RUNS = 3, 2200
STUDY = {"epsilon": 3, "rounds": 0, "keep": "last"}


def site_with(root, extreme, size=1e4, **settings):
    """A real site of 40 patients, and an extreme one in each split named."""
    random, lines = np.random.default_rng(0), ["path,label,patient,split"]
    rows = [(number % 2, number // 2, "", random.normal(size=(2, WIDTH))) for number in range(80)]
    for split in extreme:
        rows += [(1, f"x-{split}", split, size + random.random((2, WIDTH))) for _ in range(6)]
    for number, (label, patient, split, tiles) in enumerate(rows):
        write_features(root / f"a/{number}.npy", tiles.astype(np.float32))
        lines.append(f"{number}.npy,{label},{patient},{split}")
    (root / "a/labels.csv").write_text("\n".join(lines))
    link = Direct([root / "a/labels.csv"], root / "sites", allow_column="class")
    if settings.get("secure_aggregation"):
        link.members += ["b", "c"]
        link.with_roster()
    enrol = queries.Enrol(torch.zeros(3, 2, dtype=torch.float64))
    link.agent("a").answer(encoded(enrol, sites=link.members, **STUDY | settings))
    return link.agent("a")._run._site()


@pytest.fixture(autouse=True)
def taking_extreme_slides(monkeypatch):
    """The guarantee must not lean on the check that would refuse them."""
    monkeypatch.setattr("oncofed.data.slides.bags._FAR_LARGER", np.inf)


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    """The system's secrets become a fixed series, so that an audit always ends alike."""
    monkeypatch.setattr("secrets.token_bytes", np.random.default_rng(0).bytes)
    monkeypatch.setattr(Keys, "split_key", b"the same at both")


def tasks_for(site):
    weights = site.learner.read()
    weights |= {"head.weight": torch.tensor([[-1.0] * WIDTH, [1.0] * WIDTH])}
    shrinkage_axes, rates = torch.eye(WIDTH).double()[:1], torch.tensor([0.9, 0.1]).double()
    return {
        "directions": queries.SumDirections(weights, 1),
        "products": queries.SumProducts(weights, 1, shrinkage_axes),
        "contrasts": queries.SumContrasts(
            weights, 1, shrinkage_axes, rates, replaces_products=True
        ),
        "validation": queries.CountScores(weights, 1, Decision(), 16),
        "test": queries.CountTestScores(weights, 1, Decision(), 16),
        "gradients": queries.SumGradients(weights | -weights.only(["head.weight"]), 1, 1),
    }


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors.values()]).double().numpy()


def releases(site, query, times):
    """The clean sum, which is computed once, and what leaves the site each time."""
    clean = query.compute(site, query.examples(site))
    with patch.object(type(query), "compute", lambda *given: clean):
        return flat(clean), np.array([flat(release.answer(site, query)) for _ in range(times)])


def separation(without, among):
    """A lower bound on how many deviations apart the two lie, which holds 999 times in 1,000."""
    towards = among[0] - without[0]
    low, high, first = without[1] @ towards, among[1] @ towards, len(among[1]) // 10
    middle = (low[:first] + high[:first]).mean() / 2
    errors = np.array([(low[first:] > middle).sum(), (high[first:] <= middle).sum()])
    return -ndtri(beta.ppf(1 - 0.0005, errors + 1, len(low) - first - errors)).sum()


def by_image(monkeypatch):
    for module in (queries.private_head, queries.noisy_scores):
        monkeypatch.setattr(module, "patient_weights", lambda patients: np.ones(len(patients)))
    for module in (queries.training, private):
        monkeypatch.setattr(module, "by_patient", lambda own: [own.of([i]) for i in own.images])


def too_little_noise(monkeypatch):
    draw = noise.discrete_gaussian
    monkeypatch.setattr(noise, "discrete_gaussian", lambda size, *rest: draw(0.7 * size, *rest))


def fixed_seed(monkeypatch):
    monkeypatch.setattr(Keystream, "secret", lambda: Keystream.seeded(0))


@pytest.mark.parametrize("fault", [None, too_little_noise, by_image, fixed_seed])
@pytest.mark.parametrize("name", ["contrasts", "test", "gradients"])
def test_the_audit_passes_the_real_release_and_fails_each_fault(tmp_path, monkeypatch, name, fault):
    if fault:
        fault(monkeypatch)
    settings = {}
    if name == "gradients":
        settings = {"rounds": 1, "head": "random", "secure_aggregation": True}
        monkeypatch.setattr("oncofed.models.bags._HIDDEN", 1)
    split = "test" if name == "test" else "train"
    both = [site_with(tmp_path / str(n), [split] * n, **settings) for n in (0, 1)]
    both = [with_counts_of(both[0], site) for site in both]
    query, times = tasks_for(both[0])[name], RUNS if fault in (None, too_little_noise) else 100
    allowed = 1 / both[0].disclosure.noise.budget.noise_std(query.purpose)
    found = separation(*(releases(site, query, times) for site in both))
    assert (found > allowed) == bool(fault) and found > allowed / 3


def with_counts_of(other, site):
    """Later releases are private given the earlier ones, and so are compared at equal counts."""
    site.disclosure.noise.counts[:] = other.disclosure.noise.counts
    return site


@pytest.mark.parametrize("size", [1e-3, 1e4])
def test_a_patient_moves_no_other_patient_and_no_sum_by_more_than_one(tmp_path, size):
    without = site_with(tmp_path / "without", [])
    among = with_counts_of(without, site_with(tmp_path / "among", SPLITS, size))
    for split in SPLITS:
        ours, theirs = ({i.patient for i in site.images[split].images} for site in (without, among))
        assert ours < theirs and len(theirs - ours) == 1
    counts = [count_patients(site.images, 2) for site in (among, without)]
    np.testing.assert_allclose(counts[0] - counts[1], [[0, 1]] * 3, atol=1e-9)
    for name, query in tasks_for(without).items():
        if name != "gradients":
            moved = releases(among, query, 1)[0] - releases(without, query, 1)[0]
            assert 0.5 < np.linalg.norm(moved) <= 1 + 1e-9, name


def test_weights_that_overflow_give_no_error_that_would_tell_of_a_patient(tmp_path):
    site = site_with(tmp_path, SPLITS, rounds=1)
    for name, query in tasks_for(site).items():
        weights = query.weights | {"tile_deviation": torch.full((WIDTH,), 1e-36)}
        if name != "gradients":
            assert release.answer(site, replace(query, weights=weights)).is_finite()
    assert release.answer(site, queries.Train(weights, 1, Tensors(), {}, {})).is_finite()


def test_local_steps_sample_patients_and_add_the_accountants_noise(tmp_path, monkeypatch):
    """Under plain SGD, an update is the sum of its steps' noisy gradients."""
    sizes, clipped_sum = [], private.clipped_sum

    def without_gradients(learner, patients, *rest):
        sizes.append(len(patients))
        return clipped_sum(learner, [], *rest)

    monkeypatch.setattr(private, "clipped_sum", without_gradients)
    asked = {"rounds": 2, "head": "random", "optimizer": "sgd", "lr": 1, "clip_norm": 0.5}
    site = site_with(tmp_path, [], **asked, batch_size=10, local_epochs=50)
    site.disclosure.noise.counts[0] = 20, 20
    reply = release.answer(site, queries.Train(site.learner.read(), 1, Tensors(), {}, {}))
    patients = len(set(site.images["train"].groups))
    assert len(sizes) == 200 and np.mean(sizes) == pytest.approx(patients / 4, rel=0.1)
    assert np.var(sizes) == pytest.approx(patients * 3 / 16, rel=0.3) and reply["loss"] == 0
    each = Budget(3, 1e-5, 2, False).noise_std_of_steps(0.25, 200) * 0.5 / 10
    assert flat(reply.part("upload")).std() == pytest.approx(40 * each * 200**0.5, rel=0.12)


def test_a_question_whose_shapes_could_count_a_patient_twice_is_refused(tmp_path):
    asked = tasks_for(site := site_with(tmp_path, []))
    test, contrasts = asked["test"], asked["contrasts"]
    for query in (
        replace(test, decision=Decision(thresholds=(0.5,) * 100)),
        replace(test, decision=Decision(shifts=(0.0,))),
        replace(test, weights=test.weights | {"head.bias": torch.zeros(1)}),
        replace(contrasts, shrinkage_axes=contrasts.shrinkage_axes[None]),
        replace(contrasts, rates=contrasts.rates.repeat(2)),
    ):
        with pytest.raises(RefusalError, match="bad-message"):
            release.answer(site, query)


def test_a_patient_moves_no_count_of_a_cross_validation_by_more_than_one(tmp_path):
    """Given the noisy totals, which is how each later release is accounted for."""
    asked = {"folds": 5, "baselines": True, "unit": "patient", "subgroup": "class:0,1"}
    asked |= {"validation_share": 0, "aim": "training"}
    without = site_with(tmp_path / "without", [], **asked)
    among = with_counts_of(without, site_with(tmp_path / "among", ["train"], 3, **asked))
    weights = without.learner.read()
    directions = release.answer(without, queries.SumDirections(weights, 1))
    head = PrivateHead(directions)
    query = queries.SumContrasts(weights, 1, head.shrinkage_axes, head.rates, True)
    solution = Tensors(vars(head.solve(3 * release.answer(without, query), 1)))
    for path in without.folder.glob("sent-*"):
        shutil.copy(path, among.folder)
    keep = queries.KeepFurtherHeads(weights, solution, Decision(), ("kept", "alone-with-noise"))
    assert not release.answer(without, keep) and not release.answer(among, keep)
    counted = weights, 1, Decision(), 16
    units = queries.UnitRequest(("patient",), "mean", 0.5)
    for query in (
        queries.CountTestScores(*counted, stored="kept"),
        queries.CountSubgroupScores(*counted, "class:0,1", stored="kept"),
        queries.CountUnitScores(*counted, units, stored="kept"),
        queries.CountRanks(*counted, ("alone-with-noise",), stored="kept"),
        queries.CompareWithNoise(weights, 1, solution, directions, 9.0, 3),
    ):
        one, other = (flat(query.compute(s, query.examples(s))) for s in (among, without))
        assert 0 < np.linalg.norm(one - other) <= 1 + 1e-9, query.name


def test_a_covariate_beyond_its_bounds_moves_the_contrasts_by_no_more_than_one():
    axes, rates = torch.eye(WIDTH).double()[:1], torch.tensor([0.9, 0.1]).double()
    for value in (0.0, 1.0, 1e9, float("nan")):
        inputs = torch.tensor([[5, -2, 1, value, 0, value, value, value]]).double()
        batch = [(torch.tensor([1]), torch.ones(1).double(), inputs)]
        assert 0.8 < np.linalg.norm(flat(contrasts(batch, axes, rates, [2, 3]))) <= 1 + 1e-9


def test_no_refusal_shows_whether_a_site_has_test_patients(tmp_path):
    asked = {"baselines": True, "aim": "training", "test_share": 1e-9}
    for extreme in ([], ["test"]):
        site = site_with(tmp_path / str(len(extreme)), extreme, **asked)
        query = queries.CountRanks(site.learner.read(), 1, Decision(), 16, ("alone-with-noise",))
        assert bool(site.images["test"]) == bool(extreme)
        with pytest.raises(RefusalError, match="bad-message"):
            release.answer(site, query)
