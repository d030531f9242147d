import shutil

import numpy as np
import pytest
from federations import Direct, run
from making import TINY, in_this_process, rows_of, save, texture
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from slides import NAMES, bag_table

import oncofed
from oncofed import OncofedError

pytestmark = pytest.mark.usefixtures("no_report")
AUTO = TINY | {"recipe": "auto", "frozen_stages": "all", "rounds": 0, "most_features": 64}
AUTO |= {"report_images": False}


def site(root, seed, cancers, others, blurs=(2.5, 0.6)):
    for name, count, blur in zip(("benign", "malignant"), (others, cancers), blurs, strict=True):
        for number in range(count):
            save(root / name / f"{number}.png", texture([seed, len(name), number], blur=blur))
    return root


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Cancer has the finer grain, but at the odd site."""
    root = tmp_path_factory.mktemp("sites")
    odd = site(root / "odd", 1, 40, 40, blurs=(0.6, 2.5))
    return [site(root / "large", 0, 80, 80), odd, site(root / "small", 2, 4, 20)]


@pytest.fixture(scope="module")
def trained(sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("corrected") / "run"
    return out, oncofed.train(sites, out=out, **AUTO)


def table_of_tests(run, table):
    rows = rows_of(run / "predictions.csv")
    lines = [f"{row['path']},{row['site']},{row['label']}" for row in rows]
    table.write_text("\n".join(["path,site,label", *lines]))
    return table, rows


def test_a_site_that_the_shared_head_fails_gets_its_own_unasked_and_a_small_one_does_not(trained):
    folder, metrics = trained
    assert (
        metrics["sites"]["odd"]["test"]["auc"]
        < 0.3
        < 0.9
        < metrics["personal"]["odd"]["test"]["auc"]
    )
    assert metrics["personal"]["small"]["test"] == pytest.approx(metrics["sites"]["small"]["test"])
    assert not list(folder.glob("site-models/*small*"))
    assert "That was done for large, odd." in (folder / "report.html").read_text("utf-8")


def test_an_own_head_is_a_small_file_that_reads_every_feature(trained):
    own, shared = (
        load_file(trained[0] / f"{n}.safetensors") for n in ("site-models/2-odd", "model")
    )
    assert own.keys() == {"head.weight", "head.bias"}
    assert shared["head.weight"].shape[1] <= 64 < own["head.weight"].shape[1]


def test_predict_and_evaluate_give_each_site_the_scores_of_its_own_head(trained, tmp_path):
    folder, metrics = trained
    table, rows = table_of_tests(folder, tmp_path / "tests.csv")
    expected = {
        r["path"]: float(r["probability"])
        for r in rows_of(folder / "other-predictions/personal.csv")
    }
    called = [row for row in oncofed.load_model(folder).predict(table) if not row.withheld]
    assert len(called) > 0.9 * len(rows) and {row.head for row in called} >= {"odd", "shared"}
    for row in called:
        assert row.probability == pytest.approx(expected[str(row.path)], abs=1e-4)
    own, shared = (
        oncofed.evaluate(model, table, tmp_path / name, find_copies=False)["sites"]["odd"]["test"]
        for name, model in (("own", folder), ("shared", folder / "model.safetensors"))
    )
    odd = [row for row in rows if row["site"] == "odd"]
    auc = roc_auc_score([row["label"] for row in odd], [expected[row["path"]] for row in odd])
    assert (
        own["auc"] == pytest.approx(auc) and own["tp"] == metrics["personal"]["odd"]["test"]["tp"]
    )
    assert shared["auc"] == pytest.approx(metrics["sites"]["odd"]["test"]["auc"])


def test_predict_reads_a_folders_table_as_evaluate_does(trained, tmp_path, caplog):
    folder = site(tmp_path / "new", 7, 2, 2)
    files = sorted(folder.rglob("*.png"))
    rows = zip(files, ("odd", "small", "od"), strict=False)  # the fourth file has no row
    lines = [f"{file.relative_to(folder)},{name},P{name}" for file, name in rows]
    (table := folder / "labels.csv").write_text("\n".join(["path,site,patient", *lines]))
    (folder / "genes.csv").write_text(f"path,TP53_probability,TP53_predicted\n{files[0]},0.9,1")
    (folder / "notes.csv").write_text("day,remark\n1,calibrated")
    model = oncofed.load_model(trained[0])
    expected = [(row.head, row.patient, row.probability) for row in model.predict(table)]
    for _ in range(2):  # the second time, beside its own output
        in_this_process("predict", trained[0], folder, out=folder / "scores.csv")
        *listed, unlisted = model.predict(folder)
        assert [(row.head, row.patient) for row in listed] == [row[:2] for row in expected]
        assert listed[0].probability == pytest.approx(expected[0][2]) and expected[0][0] == "odd"
        assert (unlisted.path, unlisted.head) == (files[3], "shared")
    assert 'scores od, since this run has no head of that name. Did you mean "odd"?' in caplog.text
    shutil.copy(table, folder / "older.csv")
    assert not any(row.patient for row in model.predict(folder)) and "none is read" in caplog.text


def test_an_evaluation_at_training_sites_by_their_own_heads_is_called_so(trained, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "run")
    table, _ = table_of_tests(folder, tmp_path / "tests.csv")
    assert "odd" in oncofed.evaluate(folder, table, find_copies=False)["own_heads"]
    card = (folder / "model-card.md").read_text("utf-8")
    assert "External, but with a training site's name, by sites' own heads" in card
    assert "name of a training site" in (folder / "methods-paragraph.md").read_text("utf-8")


def test_a_head_without_its_own_encoder_is_refused(trained, sites, tmp_path):
    (tmp_path / "copy").mkdir()
    head = shutil.copy(trained[0] / "site-models/2-odd.safetensors", tmp_path / "copy")
    with pytest.raises(OncofedError, match="holds only a head"):
        oncofed.load_model(head)
    oncofed.train(sites[2], out=tmp_path / "other", **AUTO | {"seed": 1})
    shutil.copy(tmp_path / "other/model.safetensors", tmp_path / "copy")
    with pytest.raises(OncofedError, match="is of another run"):
        oncofed.load_model(head)
    shutil.copy(trained[0] / "model.safetensors", tmp_path / "copy")
    assert oncofed.load_model(head).threshold


def test_no_test_image_shapes_a_head_or_the_check_of_inputs(trained, tmp_path):
    rows, files = rows_of(trained[0] / "splits.csv"), []
    for name in ("same", "other"):
        lines = ["path,site,split,label"]
        for number, row in enumerate(rows):
            is_changed = name == "other" and row["split"] == "test"
            path = save(tmp_path / f"{number}.png", texture(number)) if is_changed else row["path"]
            lines.append(f"{path},{row['site']},{row['split']},{int(row['label']) ^ is_changed}")
        (table := tmp_path / f"{name}.csv").write_text("\n".join(lines))
        oncofed.train(table, out=tmp_path / name, **AUTO)
        files.append(next(tmp_path.glob(f"{name}/site-models/*odd*")).read_bytes())
    assert files[0] == files[1] and b"input_check" in files[0]


@pytest.mark.parametrize("settings", [{}, {"epsilon": 3, "test_share": 0.1}], ids=str)
def test_a_real_site_keeps_its_own_head_and_sends_nothing_of_it(trained, sites, tmp_path, settings):
    link = Direct(sites, tmp_path)
    run(link, tmp_path / "real", **AUTO | settings)
    (kept,) = tmp_path.glob("odd/runs/*/personal/model.safetensors")
    head = load_file(kept)["head.weight"]
    assert not any(head[1].numpy().tobytes()[:32] in reply for *_, reply in link.sent)
    new = site(tmp_path / "new", 9, 20, 20, blurs=(0.6, 2.5))
    assert oncofed.evaluate(kept, new, tmp_path / "scores", find_copies=False)["test"]["auc"] > 0.9
    if not settings:
        assert head.equal(load_file(trained[0] / "site-models/2-odd.safetensors")["head.weight"])


def test_a_correction_leaves_alone_the_classes_that_a_site_lacks(tmp_path):
    swapped = NAMES[1], NAMES[0], NAMES[2]
    tables = [
        bag_table(tmp_path / "usual", (90, 90, 60), 0),
        bag_table(tmp_path / "odd", (40, 40, 0), 1, names=swapped),
    ]
    metrics = oncofed.train(tables, out=tmp_path / "run", classes=NAMES, rounds=0, threads=1)
    shared, own = metrics["sites"]["odd"]["test"], metrics["personal"]["odd"]["test"]
    assert own["accuracy"] > shared["accuracy"] + 0.3
    ours, theirs = (
        load_file(tmp_path / f"run/{n}.safetensors")["head.weight"].numpy()
        for n in ("site-models/2-odd", "model")
    )
    np.testing.assert_allclose(
        [ours[2], ours[:2].sum(0)], [theirs[2], theirs[:2].sum(0)], atol=1e-5
    )


def test_a_unit_is_called_by_the_threshold_of_the_head_that_scored_it(tmp_path):
    data = [
        site(tmp_path / "a", 0, 90, 30, (1, 0.93)),
        site(tmp_path / "b", 1, 20, 110, (1.6, 1.75)),
    ]
    shared = oncofed.train(data, out=tmp_path / "run", **AUTO)["threshold"]
    assert (
        abs(oncofed.load_model(tmp_path / "run/site-models/2-b.safetensors").threshold - shared)
        > 0.1
    )
    rows = [f"{path},b,{path.parent.name},{n}" for n, path in enumerate(data[1].rglob("*.png"))]
    (table := tmp_path / "b.csv").write_text("\n".join(["path,site,label,exam", *rows]))
    found = oncofed.evaluate(tmp_path / "run", table, unit="exam", find_copies=False)
    assert all(found["units"]["test"][name] == found["test"][name] for name in ("tp", "fp"))
