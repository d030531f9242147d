import numpy as np
import pytest
from federations import Direct, largest_gap, run
from making import TINY, rows_of, save, texture
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import oncofed
from oncofed import OncofedError
from oncofed.federation import queries
from oncofed.metrics.intervals import differences
from oncofed.metrics.scores import Predictions, mean_of_sites

HEAD_ONLY = TINY | {"frozen_stages": "all", "rounds": 0, "report_images": False}


def site(root, seed, cancers, others=60, *, reversed=False, lighter=0):
    """Cancer has the finer grain, unless that is reversed."""
    for name, count in (("benign", others), ("malignant", cancers)):
        for number in range(count):
            blur = 0.6 if (name == "malignant") != reversed else 2.5
            pixels = texture([seed, len(name), number], blur=blur) // 2 + lighter
            save(root / name / f"{number}.png", pixels.astype(np.uint8))
    return root


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    odd = site(root / "odd", 1, 30, 30, reversed=True)
    return [site(root / "large", 0, 60), odd, site(root / "healthy", 2, 0, 20)]


@pytest.fixture(scope="module")
def trained(sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("personal") / "run"
    return out, oncofed.train(sites, out=out, personal_heads=True, baselines=True, **HEAD_ONLY)


def test_a_site_that_the_shared_head_fails_is_served_by_its_own(trained):
    folder, metrics = trained
    own = metrics["personal"]["odd"]
    assert metrics["sites"]["odd"]["test"]["auc"] < 0.3 and own["test"]["auc"] > 0.9
    assert own["test"]["balanced_accuracy"] > 0.8
    assert own["over_shared"]["gain_intervals"]["auc"][0] > 0
    kept, shared = (dict(metrics[part]["healthy"]["test"]) for part in ("personal", "sites"))
    for name in ("brier", "loss"):  # whose last bits may differ
        assert kept.pop(name) == pytest.approx(shared.pop(name))
    assert kept == shared
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "With the shared model, joining clearly lowered the AUC of odd" in page
    assert "joining with a personal head made no clear difference" in page


def test_the_scores_are_those_of_the_files_that_sites_get(trained):
    folder, metrics = trained
    aucs = {}
    for number, name in enumerate(("large", "odd"), start=1):
        rows = [row for row in rows_of(folder / "predictions.csv") if row["site"] == name]
        model = oncofed.load_model(folder / f"site-models/{number}-{name}.safetensors")
        found = model.predict([row["path"] for row in rows])
        labels = np.array([int(row["label"]) for row in rows])
        aucs[name] = roc_auc_score(labels, [each.probability for each in found])
        test = metrics["personal"][name]["test"]
        assert test["auc"] == pytest.approx(aucs[name])
        assert test["tp"] + test["fp"] == sum(each.predicted for each in found)
    mean = metrics["mean_of_sites"]
    alone = np.mean([metrics["baselines"]["alone"][name]["test"]["auc"] for name in aucs])
    assert mean["personal"]["value"] == pytest.approx(np.mean(list(aucs.values())))
    assert mean["over_alone"]["value"] == pytest.approx(mean["personal"]["value"] - alone)


def test_a_mean_of_sites_is_no_surer_than_its_sites_are():
    labels, sites = np.arange(420) % 2, np.array(["small"] * 20 + ["large"] * 400)
    same = Predictions(labels, 0.2 + 0.6 * labels, labels, np.arange(420), sites)
    each = [differences(same.at(s), same.at(s), 0)["auc"][1] for s in ("small", "large")]
    assert differences(same, same, 0, mean_of_sites)["auc"][1] == pytest.approx(np.hypot(*each) / 2)


@pytest.mark.usefixtures("no_report")
def test_the_shared_model_is_unchanged_and_a_finished_run_gains_personal_heads(
    sites, trained, tmp_path
):
    plain = oncofed.train(sites, out=tmp_path, **HEAD_ONLY)
    assert largest_gap(tmp_path, trained[0]) == 0 and plain["test"] == trained[1]["test"]
    later = oncofed.train(sites, out=tmp_path, personal_heads=True, **HEAD_ONLY)
    assert later["personal"]["odd"]["test"] == trained[1]["personal"]["odd"]["test"]


@pytest.mark.usefixtures("no_report")
def test_no_test_image_shapes_a_personal_head(trained, tmp_path):
    rows = rows_of(trained[0] / "splits.csv")
    for name, flipped in (("same", None), ("flipped", "test")):
        lines = [
            f"{r['path']},{r['site']},{r['split']},{int(r['label']) ^ (r['split'] == flipped)}"
            for r in rows
        ]
        (table := tmp_path / f"{name}.csv").write_text("\n".join(["path,site,split,label", *lines]))
        oncofed.train(table, out=tmp_path / name, personal_heads=True, **HEAD_ONLY)
    one, other = (next(tmp_path.glob(f"{n}/site-models/*odd*")) for n in ("same", "flipped"))
    assert load_file(one)["head.weight"].equal(load_file(other)["head.weight"])
    assert oncofed.load_model(one).threshold == oncofed.load_model(other).threshold


@pytest.mark.usefixtures("no_report")
def test_real_sites_make_the_simulators_heads_after_fine_tuning_and_keep_them(sites, tmp_path):
    settings = {"personal_heads": True, "rounds": 1, "keep": "last", "batchnorm": "local"}
    link = Direct(sites, tmp_path)
    real = run(link, tmp_path / "real", **settings)
    simulated = oncofed.train(sites, out=tmp_path / "simulated", **TINY | settings)
    for name in ("tp", "fp", "loss"):
        ours, theirs = (found["personal"]["odd"]["test"][name] for found in (real, simulated))
        assert ours == pytest.approx(theirs)
    (kept,) = tmp_path.glob("odd/runs/*/personal/model.safetensors")
    head = load_file(kept)["head.weight"]
    assert head.equal(
        load_file(tmp_path / "simulated/site-models/2-odd.safetensors")["head.weight"]
    )
    assert not any(head[1].numpy().tobytes()[:32] in reply for *_, reply in link.sent)
    assert any(isinstance(query, queries.TestPersonal) for _, query, _ in link.sent)
    assert not (tmp_path / "real/site-models").exists()


@pytest.mark.usefixtures("no_report")
def test_folds_score_every_image_under_a_personal_head(sites, tmp_path):
    metrics = oncofed.train(sites[:2], out=tmp_path, folds=2, personal_heads=True, **HEAD_ONLY)
    assert metrics["personal"]["odd"]["test"]["images"] == 60
    assert len(list(tmp_path.rglob("site-models/*"))) == 2  # the final model's alone


@pytest.mark.usefixtures("no_report")
def test_a_new_hospital_mends_its_threshold_with_a_few_images(trained, tmp_path):
    few, rest = (
        site(tmp_path / name, seed, count, count, lighter=110)
        for name, seed, count in (("few", 5, 6), ("rest", 6, 20))
    )
    plain = {"find_copies": False, "threads": 1}
    found = oncofed.adapt(trained[0], few, tmp_path / "own", **plain)
    before = oncofed.evaluate(trained[0], rest, tmp_path / "before", **plain)
    after = oncofed.evaluate(tmp_path / "own", rest, **plain)
    assert before["test"]["balanced_accuracy"] < 0.7 < 0.9 < after["test"]["balanced_accuracy"]
    assert "look unlike" in str(before["alarms"]) and not after["alarms"]
    assert (found["images"], found["cancers"]) == (12, 6)
    assert "12 of these 12" in str(oncofed.evaluate(tmp_path / "own", few, **plain)["alarms"])
    with pytest.raises(OncofedError, match="already holds an adapted model"):
        oncofed.adapt(trained[0], few, tmp_path / "own", **plain)
    with pytest.raises(OncofedError, match="has 2 patients with cancer"):
        oncofed.adapt(trained[0], site(tmp_path / "rare", 7, 2, 9), tmp_path / "other", **plain)
