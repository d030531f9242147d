import pytest
from making import TINY, class_folders, in_this_process, rows_of, save, texture

import oncofed
from oncofed.report.run.next_steps import subtypes_finding
from oncofed.runs.results import read_results

BLURS = {"nevus": 2.5, "carcinoma": 0.6, "melanoma": 2.5}  # so that melanoma looks harmless
QUICK = TINY | {"rounds": 0, "test_share": 0.4, "report_images": False}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("kinds"), ["path,label,patient,ward,diagnosis"]
    for n, kind in enumerate(["nevus"] * 90 + ["carcinoma"] * 40 + ["melanoma"] * 25):
        save(root / f"{n}.png", texture(n, blur=BLURS[kind]))
        rows.append(f"{n}.png,{int(kind != 'nevus')},p{n},{'AB'[n % 2]},{kind}")
    (root / "labels.csv").write_text("\n".join(rows))
    return root / "labels.csv"


@pytest.mark.parametrize(
    "labels", [{}, {"label_column": "diagnosis", "positive": ["carcinoma", "melanoma"]}], ids=str
)
def test_each_pooled_class_has_its_own_sensitivity(table, tmp_path, labels, no_report):
    subtypes = oncofed.train(table, out=tmp_path, **QUICK | labels)["subtypes"]
    kinds = {str(table.parent / row["path"]): row["diagnosis"] for row in rows_of(table)}
    assert subtypes.keys() == {"carcinoma", "melanoma"}
    for name, subtype in subtypes.items():
        rows = [row for row in rows_of(tmp_path / "predictions.csv") if kinds[row["path"]] == name]
        share = sum(row["predicted"] == "1" for row in rows) / len(rows)
        assert (subtype["images"], subtype["sensitivity"]["value"]) == (
            len(rows),
            pytest.approx(share),
        )


def test_the_terminal_and_the_report_name_the_class_that_is_missed(table, tmp_path, capsys):
    in_this_process("train", table, out=tmp_path, **QUICK)
    said, page = (
        " ".join(capsys.readouterr().out.split()),
        (tmp_path / "report.html").read_text("utf-8"),
    )
    for text in (said, page):
        assert "most likely help next" in text and "more patients of the class melanoma" in text
    assert "Sensitivity by class: carcinoma" in said and 'id="subtypes"' in page


def test_no_row_is_of_a_few_patients_or_of_one_sites_word_for_cancer(tmp_path, no_report):
    words = [
        class_folders(tmp_path / n, s, benign=20, **{n: 20})
        for s, n in enumerate(("cancer", "malignant"))
    ]
    assert "subtypes" not in oncofed.train(words, out=tmp_path / "words", **QUICK)
    kinds = {"benign": 30, "ductal": 20, "lobular": 20, "rare": 5}
    data, positive = class_folders(tmp_path / "kinds", **kinds), list(kinds)[1:]
    found = oncofed.train(data, out=tmp_path / "run", positive=positive, **QUICK)
    assert found["subtypes"].keys() == {"ductal", "lobular"}
    rare = [row for row in rows_of(tmp_path / "run/predictions.csv") if row["class"] == "rare"]
    finding = subtypes_finding(read_results(tmp_path / "run/metrics.json"))
    assert f"leaves out {len(rare)} image" in finding


def test_the_terminal_says_when_a_model_is_not_shown_to_beat_chance(tmp_path, capsys):
    for name, blurs in {"alike": (1, 1), "unlike": (2.5, 0.6)}.items():
        for n in range(100):
            pixels = texture(n, blur=blurs[n % 2])
            save(tmp_path / name / ("benign", "malignant")[n % 2] / f"{n}.png", pixels)
        in_this_process("train", tmp_path / name, out=tmp_path / f"{name}-run", seed=1, **TINY)
        assert ("better than chance" in capsys.readouterr().out) == (name == "alike")


def test_a_giveaway_is_named_beside_the_scores_and_comes_first_among_the_steps(tmp_path):
    for n in range(60):
        save(tmp_path / "data" / (f"benign/{n}.jpg", f"malignant/{n}.png")[n % 2], texture(n))
    oncofed.train(tmp_path / "data", out=tmp_path / "run", **QUICK)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "These scores may be too good. The images" in page.partition('"cards"')[0]
    assert "<ol>\n<li>Export all the images in one way" in page
