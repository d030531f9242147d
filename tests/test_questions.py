"""A study's own question: its outcome, that outcome's name and order, and its cohort."""

import json
import re

import numpy as np
import pytest
from federations import Direct, largest_gap, own_results, run
from making import TINY, in_this_process, rows_of, surveyed
from outcomes import rewritten
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from slides import bag_table, write_features

import oncofed
from oncofed import OncofedError
from oncofed.data.outcome import outcome_of
from oncofed.data.settings import SourceSettings, members_of
from oncofed.deploy.flare.rehearse import _site_settings
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.real_study import without_local_settings
from oncofed.runs.partition import read_data

HEAD = TINY | {"rounds": 0}
GENE = {"label_column": "gene", "positive": "mutant"}
GRADE = {"label_column": "grade", "classes": "G1+G2,G3,G4", "ordered": True}
SITE = {"classes": ("clear", "papillary"), "allow_column": ("gene", "grade", "label")}


def site(folder, seed, size=90, mutant="mutant"):
    """The gene follows the subtype, which the slides show. Only clear tumours have a grade."""
    random, lines = np.random.default_rng(seed), ["path,label,patient,grade,gene,ward"]
    for number in range(size):
        is_clear, grade = number % 3 > 0, random.integers(4)
        tiles = random.normal(size=(5, 8)) + np.sin(np.arange(8))
        tiles[:, :2] += 3 * is_clear, 0.7 * grade
        write_features(folder / f"{number}.npy", tiles.astype(np.float32))
        gene = mutant if random.random() < (0.7 if is_clear else 0.05) else "wildtype"
        label, written = ("clear", f"Grade {grade + 1}") if is_clear else ("papillary", "")
        lines.append(f"{number}.npy,{label},{seed}-{number},{written},{gene},{number % 2}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    root = tmp_path_factory.mktemp("questions")
    return [site(root / name, seed) for seed, name in enumerate("abc")]


@pytest.mark.parametrize(
    ("settings", "positive", "negative", "name"),
    [
        ({}, "malignant", "benign", ""),
        ({}, "1", "0", ""),
        ({"label_column": "is_cancer"}, "1", "0", ""),
        ({"label_column": "dx"}, "M", "B", ""),
        ({"positive": "tumor"}, "tumor", "normal", ""),
        ({"negative": "Non_Cancerous"}, "serous mucinous", "Non_Cancerous", ""),
        ({"label_column": "os_event"}, "1", "0", "os_event = 1"),
        ({"label_column": "TP53", "positive": "mutant"}, "mutant", "wildtype", "TP53 = mutant"),
        ({"positive": "LUSC"}, "LUSC", "LUAD", "LUSC"),
        ({"label_column": "type", "negative": "nv"}, "mel bcc", "nv", "type = bcc or mel"),
    ],
    ids=str,
)
def test_only_a_question_of_cancer_is_called_cancer(settings, positive, negative, name):
    assert outcome_of(SourceSettings(**settings), positive.split(), negative.split()).name == name


@pytest.mark.parametrize(
    ("classes", "first"),
    [("G1+G2 G3", "G1+G2 G1 G2"), ("HER2+ HER2-", "HER2+"), ("3+4 4+3", "3+4"), ("+ -", "+")],
)
def test_a_plus_pools_classes_unless_it_is_part_of_their_names(classes, first):
    assert members_of(classes.split())[0] == tuple(first.split())


def test_a_gene_is_named_everywhere_and_its_confounder_beside_the_headline(
    tables, tmp_path, capsys
):
    in_this_process("train", *tables, out=(out := tmp_path / "run"), folds=3, **HEAD | GENE)
    in_this_process("predict", out, tables[0].parent, out=tmp_path / "scores.csv")
    in_this_process("evaluate", out, site(tmp_path / "d", 9), out=tmp_path / "external")
    said = "".join(capsys.readouterr()).replace(str(tmp_path), "")
    pages = [*out.glob("*.md"), *out.glob("tables/*.csv"), *tmp_path.glob("*/report.html")]
    for text in (said, *(re.sub("base64,[^\"']*", "", p.read_text("utf-8")) for p in pages)):
        assert not re.findall(".{0,40}cancer.{0,40}", text, re.IGNORECASE)
    assert "called gene = mutant" in said and "agree in the column label" in said
    for name in ("report.html", "model-card.md", "methods-paragraph.md", "tripod-ai.md"):
        assert "gene = mutant" in (out / name).read_text("utf-8")

    right = pairs = 0
    for is_clear in (False, True):
        rows = [r for r in rows_of(out / "predictions.csv") if _is_clear(r) == is_clear]
        labels = [int(row["label"]) for row in rows]
        pairs += (n := sum(labels) * (len(labels) - sum(labels)))
        right += n * roc_auc_score(labels, [float(row["probability"]) for row in rows])
    confounders = json.loads((out / "metrics.json").read_bytes())["confounders"]
    (confounder,) = (c for c in confounders if c["column"] == "label")
    assert confounder["within"]["value"] == pytest.approx(right / pairs)
    assert "ward" not in [c["column"] for c in confounders]


def _is_clear(row):
    return int(re.search(r"(\d+)\.npy", row["path"])[1]) % 3 > 0


@pytest.mark.usefixtures("no_report")
def test_real_sites_find_a_confounder_among_their_subgroups(tables, tmp_path):
    settings = HEAD | GENE | {"folds": 2, "subgroup": "label:clear,papillary"}
    link = Direct(tables, tmp_path, **SITE)
    (real,) = run(link, tmp_path / "real", **settings)["confounders"]
    simulated = oncofed.train(tables, out=tmp_path / "own", **settings)["confounders"]
    (simulated,) = (one for one in simulated if one["column"] == "label")
    assert real["alone"] == pytest.approx(simulated["alone"])
    assert real["within"]["value"] == pytest.approx(simulated["within"]["value"], abs=0.01)


@pytest.mark.usefixtures("no_report")
def test_a_site_that_lacks_a_covariate_still_trains_alone(tables, tmp_path):
    blank = rewritten(tables[0], "blank.csv", ward=lambda *_: "")
    settings = HEAD | GENE | {"covariate": "ward", "baselines": True}
    results = oncofed.train([blank, *tables[1:]], out=tmp_path, **settings)
    assert results["baselines"]["alone"]["blank"]["test"]["auc"] > 0.5


def test_a_cohort_is_counted_in_the_flow_and_stated_in_the_methods(tables, tmp_path):
    results = oncofed.train(tables, out=tmp_path, where=["Label = CLEAR", "ward=1"], **HEAD | GENE)
    assert results["data"]["images"] == 90 and "confounders" not in results
    assert results["data"]["left_out"] == {"without Label = CLEAR and ward=1": 180}
    assert all(map(_is_clear, rows_of(tmp_path / "splits.csv")))
    assert "Only the slides with" in (tmp_path / "methods-paragraph.md").read_text("utf-8")
    external = oncofed.evaluate(tmp_path, site(tmp_path / "d", 9), out=tmp_path / "external")
    assert any("add --where" in warning for warning in external["warnings"])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"where": "label"}, "such as label=LUAD"),
        ({"where": "label!=clear"}, "such as label=LUAD"),
        ({"where": "lable=clear"}, 'Did you mean "label"'),
        ({"where": "label=clear,papilary"}, 'Did you mean "papillary"'),
        ({"where": ["label=papillary", "grade=G1"]}, "No labelled row"),
        (GRADE | {"classes": "G1+G2,G3+G4", "positive": ()}, "three classes or more"),
        (GRADE | {"classes": "G1+G5,G2,G3,G4", "positive": ()}, '"G5" is not a class'),
    ],
    ids=str,
)
def test_a_slip_in_the_question_is_refused(tables, tmp_path, settings, said):
    with pytest.raises(OncofedError, match=said):
        oncofed.train(tables, out=tmp_path / "run", **HEAD | GENE | settings)


def test_ordered_and_pooled_grades_have_scikit_learns_kappa(tables, tmp_path):
    results = oncofed.train(tables, out=tmp_path, folds=3, baselines=True, **HEAD | GRADE)
    rows = rows_of(tmp_path / "predictions.csv")
    labels, calls = ([row[column] for row in rows] for column in ("label", "predicted"))
    assert sorted(set(labels)) == ["G1+G2", "G3", "G4"] and len(rows) == 180
    kappa = cohen_kappa_score(labels, calls, weights="quadratic")
    assert results["test"]["kappa"] == pytest.approx(kappa) and kappa > 0.6
    assert results["intervals"]["kappa"][0] < kappa < results["intervals"]["kappa"][1]
    of_sites = [site["test"]["kappa"] for site in results["sites"].values()]
    assert min(of_sites) < results["within_site_kappa"] < max(of_sites)
    assert results["sites"]["a"]["test"]["kappa"] and results["folds"][0]["test"]["within_one"]
    for name in ("report.html", "model-card.md"):
        assert "Weighted kappa" in (tmp_path / name).read_text("utf-8")
    external = oncofed.evaluate(tmp_path, site(tmp_path / "d", 9), out=tmp_path / "external")
    assert external["test"]["kappa"] > 0.6


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("is_masked", [False, True])
def test_real_sites_answer_one_question_after_another_as_a_simulation_does(
    tables, tmp_path, is_masked
):
    link = Direct(tables, tmp_path / "sites", **SITE)
    for name, question in (("gene", GENE | {"where": "label=clear"}), ("grade", GRADE)):
        settings = HEAD | question | {"folds": 2, "secure_aggregation": is_masked}
        real = run(link, tmp_path / name, **settings)
        simulated = oncofed.train(tables, out=tmp_path / f"own-{name}", **settings)
        assert largest_gap(tmp_path / name, tmp_path / f"own-{name}") <= 1e-5
        assert real["data"]["outcome"] == simulated["data"]["outcome"]
        for score in ("images", "auc", "kappa"):
            assert real["test"].get(score) == pytest.approx(simulated["test"].get(score), abs=0.01)
    described = Proposals(tmp_path / "sites/a").all()
    (of_gene,) = (p.description for name, p in described.items() if name.startswith("gene"))
    assert "Task: gene = mutant or not" in of_gene and "Cohort: label=clear" in of_gene


@pytest.mark.usefixtures("no_report")
def test_a_private_study_grades_and_a_site_with_nobody_in_its_cohort_gives_no_error(
    tables, tmp_path
):
    lines = site(tmp_path / "data/d", 9).read_text("utf-8").splitlines()
    (table := tmp_path / "data/d/labels.csv").write_text("\n".join([lines[0], *lines[1::3]]))
    link = Direct([*tables, table], tmp_path, **SITE)
    settings = GRADE | {"where": "label=clear", "folds": 5, "validation_share": 0, "rounds": 0}
    results = run(link, tmp_path / "run", epsilon=40, secure_aggregation=True, **settings)
    assert results["intervals"]["kappa"][0] < own_results(tmp_path / "a")[0]["test"]["kappa"] + 0.2
    assert results["test"]["kappa"] > 0.4 and not results["not_reached"]
    assert not (tmp_path / "d/errors.log").exists()


@pytest.mark.usefixtures("no_report")
def test_a_site_allows_each_column_and_maps_its_own_spellings(tmp_path, caplog):
    table = site(tmp_path / "data/a", 0, mutant="MUT")
    with pytest.raises(OncofedError, match="--allow-column"):
        run(Direct([table], tmp_path / "1", classes=SITE["classes"]), tmp_path / "x", **HEAD | GENE)
    unmapped = run(Direct([table], tmp_path / "2", **SITE), tmp_path / "y", **HEAD | GENE)
    assert unmapped["sites"]["a"]["counts"]["train"]["cancer"] == 0
    assert "--rename gene:OURS=THEIRS" in caplog.text and unmapped["data"]["images"] < 90
    link = Direct([table], tmp_path / "3", rename="gene:mut=mutant", **SITE)
    assert run(link, tmp_path / "z", **HEAD | GENE)["data"]["images"] == 90


def test_a_coordinator_must_name_both_sides_unless_one_implies_the_other():
    with pytest.raises(OncofedError, match="Add --negative"):
        without_local_settings(oncofed.Study(label_column="label", positive="LUSC"))
    assert without_local_settings(oncofed.Study(**GENE)).positive == ("mutant",)
    assert without_local_settings(oncofed.Study(positive="LUSC")).positive == ()


def test_a_class_that_the_data_names_with_a_plus_takes_no_other_in(tmp_path):
    table = bag_table(tmp_path, (3, 3, 3), names=("ER+PR", "ER", "neither"))
    with pytest.raises(OncofedError, match='"ER" is not among the classes'):
        surveyed(table, classes="ER+PR,neither")


def test_a_rehearsals_site_passes_over_the_classes_of_other_cohorts(tmp_path):
    table = bag_table(tmp_path, (3, 3, 3))
    study = oncofed.Study(data=table, classes="clear,papillary", where="label=clear,papillary")
    assert _site_settings(study, read_data(study), 0)["exclude"] == ["chromophobe"]
