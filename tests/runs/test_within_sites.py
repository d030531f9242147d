"""Where the site predicts the label, figures are of pairs from one site."""

import numpy as np
import pytest
from making import in_this_process, rows_of
from sklearn.metrics import roc_auc_score
from slides import bag, write_features

import oncofed
from oncofed.metrics.scores import Predictions, scores_within_sites

HEAD = {"rounds": 0, "test_share": 0.4}


def site(root, seed, others, cancers, *, is_reversed=False):
    """Each site has a look of its own, which tells it apart far better than cancer shows."""
    rows = ["path,label,patient,age"]
    for number in range(others + cancers):
        label = int(number >= others)
        matrix = bag([seed, number], label, strength=0.5)
        matrix[:, 5] += 4 * seed
        write_features(root / f"{number}.npy", matrix)
        rows.append(f"{number}.npy,{label ^ is_reversed},{seed}-{number},{40 + number % 7}")
    (root / "labels.csv").write_text("\n".join(rows))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    root = tmp_path_factory.mktemp("skewed")
    return [site(root / "low", 0, 80, 20), site(root / "high", 1, 20, 80)]


def within(table):
    """By scikit-learn: each site's AUC, weighted by its pairs."""
    rows, aucs, pairs = rows_of(table), [], []
    for name in {row["site"] for row in rows}:
        own = [(int(r["label"]), float(r["probability"])) for r in rows if r["site"] == name]
        labels, probabilities = np.array(own).T
        aucs.append(roc_auc_score(labels, probabilities))
        pairs.append(labels.sum() * (1 - labels).sum())
    return np.average(aucs, weights=pairs)


def test_the_headline_and_every_comparison_are_within_sites(skewed, tmp_path, capsys):
    in_this_process("train", *skewed, out=tmp_path, baselines=True, covariate="age", **HEAD)
    said, page = capsys.readouterr().out, (tmp_path / "report.html").read_text("utf-8")
    ours, pooled = (
        within(tmp_path / f"{n}.csv") for n in ("predictions", "other-predictions/pooled")
    )
    assert said.lstrip().startswith(f"AUC within sites: {ours:.2f} (")
    assert "Knowing only the site gives an AUC of 0.80" in said
    assert f"gave an AUC within sites of {pooled:.3f}; the federation differs from that by " in said
    assert f"from that by {ours - pooled:+z.3f}".replace("-", "−") in said
    assert "to the covariates clearly raises the AUC within sites" in said
    assert f"AUC within sites: 0.5 is chance<strong>{ours:.3f}" in page


@pytest.mark.usefixtures("no_report")
def test_two_runs_and_a_grids_arms_are_compared_within_sites(skewed, tmp_path):
    found = oncofed.compare(
        skewed,
        out=tmp_path,
        methods="fedavg",
        sweep="head_strength=0.001,100",
        seeds=2,
        score="auc",
        **HEAD,
    )
    (condition,) = found["conditions"]
    (gap,) = condition["differences"]
    first, second = (condition["arms"][place]["runs"] for place in gap["arms"])
    aucs = [
        [within(tmp_path / run / "predictions.csv") for run in runs] for runs in (first, second)
    ]
    assert condition["within_sites"] and gap["mean"] == pytest.approx(np.mean(np.subtract(*aucs)))
    paired = oncofed.compare_runs(tmp_path / first[0], tmp_path / second[0])
    assert paired["auc_within_sites"]["gain"]["value"] == pytest.approx(aucs[0][0] - aucs[1][0])


def test_balanced_accuracy_within_sites_gives_nothing_for_calling_the_site():
    labels, sites = np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.repeat([0, 1], 4)
    found = Predictions(labels, sites * 1.0, sites, np.arange(8), sites)
    assert scores_within_sites(found, np.ones(8)) == {"auc": 0.5, "balanced_accuracy": 0.5}


def test_sites_of_one_cancer_rate_keep_the_plain_headline(tmp_path, capsys):
    data = [site(tmp_path / name, seed, 20, 20) for seed, name in enumerate("ab")]
    in_this_process("train", *data, out=tmp_path / "run", **HEAD)
    assert capsys.readouterr().out.lstrip().startswith("Test scores")


@pytest.mark.usefixtures("no_report")
def test_one_site_has_nothing_to_compare_and_is_told_so_first(skewed, tmp_path, capsys, caplog):
    in_this_process("train", skewed[0], out=tmp_path, baselines=True, **HEAD)
    assert "nothing to compare" in caplog.messages[0]
    said = capsys.readouterr().out
    assert "no federation to compare" in said and "joining" not in said


@pytest.mark.usefixtures("no_report")
def test_a_site_whose_labels_are_reversed_raises_an_alarm(tmp_path):
    data = [site(tmp_path / s, n, 50, 50, is_reversed=s == "c") for n, s in enumerate("abc")]
    of_training, of_the_test = oncofed.train(data, out=tmp_path / "run", **HEAD)["alarms"]
    assert of_training.startswith("The labels of c run against")
    assert of_the_test.startswith("At c the model is clearly worse than chance")
