"""Survival from end to end: in a simulation, in use, and at real sites."""

import json
import re

import numpy as np
import onnxruntime
import pytest
from federations import Direct, Interrupted, largest_gap, own_results, run
from making import TINY, in_this_process, rows_of
from outcomes import SURVIVAL, followed, rewritten
from sksurv.metrics import concordance_index_censored
from statsmodels.duration.hazard_regression import PHReg

import oncofed
from oncofed import OncofedError
from oncofed.deploy.guards.review import Proposals

HEAD = {name: TINY[name] for name in TINY.keys() - {"rounds"}} | SURVIVAL
REAL = HEAD | {"rounds": 0, "validation_share": 0}
WHOLE = {"folds": 3, "baselines": True, "covariate": "stage:I,II", "subgroup": "age:60"}
ALLOWED = {"allow_column": ("os_days", "os_event", "stage", "age")}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """The first site's patients die three times as fast as the last one's."""
    root = tmp_path_factory.mktemp("survival")
    return [followed(root / name, n, baseline=800 * (n + 1)) for n, name in enumerate("abc")]


@pytest.fixture(scope="module")
def whole(tables, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "run"
    return out, oncofed.train(tables, out=out, **HEAD | WHOLE)


def columns_of(rows, *names):
    return [np.array([float(row[name]) for row in rows]) for name in names]


def c_index_of(*strata):
    right = pairs = 0
    for rows in strata:
        events, times, risks = columns_of(rows, "event", "time", "risk")
        share, *counts, _ = concordance_index_censored(events > 0, times, risks)
        right, pairs = right + share * sum(counts), pairs + sum(counts)
    return right / pairs


def by_site(rows):
    return [[row for row in rows if row["site"] == site] for site in "abc"]


def test_the_scores_are_scikit_survivals_on_the_predictions(whole):
    out, results = whole
    rows = rows_of(out / "predictions.csv")
    assert len(rows) == results["test"]["images"] == 270 and results["test"]["groups"] == 240
    assert results["test"]["c_index"] == pytest.approx(c_index_of(*by_site(rows)))
    assert results["test"]["c_index_pooled"] == pytest.approx(c_index_of(rows))
    for name, rival in results["rivals"].items():
        theirs = rows_of(out / f"other-predictions/{name}.csv")
        assert rival["c_index"]["value"] == pytest.approx(c_index_of(*by_site(theirs)))
    assert results["rivals"].keys() == {"alone", "pooled", "image-alone", "covariates-alone"}
    assert results["rivals"]["covariates-alone"]["gain"]["interval"][0] > 0.05
    assert results["test"]["c_index"] > 0.7 and results["site_only_c_index"] > 0.53


def test_the_risks_are_calibrated_and_the_stages_hazard_ratio_is_found(tmp_path):
    sites = [followed(tmp_path / name, 10 + n, 400) for n, name in enumerate("ab")]
    results = oncofed.train(sites, out=tmp_path / "run", folds=3, covariate="stage", **HEAD)
    assert results["calibration_slope"]["value"] == pytest.approx(1, abs=0.15)
    for band in results["calibration"]:
        assert band["predicted"] == pytest.approx(band["observed"]["value"], abs=0.07)
    low, high = results["adjusted_hazard_ratios"]["stage II, against I"]["interval"]
    assert 1 < low < np.exp(0.8) < high * 1.1
    rows = [row for row in rows_of(tmp_path / "run/predictions.csv") if "-0.npy" in row["path"]]
    is_high, strata = np.c_[[r["risk_group"] == "high" for r in rows]], [r["site"] for r in rows]
    times, events = columns_of(rows, "time", "event")
    ratio = np.exp(PHReg(times, is_high * 1.0, events, strata=np.array(strata)).fit().params[0])
    assert results["hazard_ratio"]["value"] == pytest.approx(ratio, rel=0.05)


def test_a_site_whose_patients_all_live_longer_changes_no_ranking(tables, tmp_path):
    slower = rewritten(tables[0], "slower.csv", os_days=lambda row, _: 3 * float(row["os_days"]))
    one, other = (
        oncofed.train([first, *tables[1:]], out=tmp_path / first.stem, **HEAD)
        for first in (tables[0], slower)
    )
    assert one["test"]["c_index"] == pytest.approx(other["test"]["c_index"])
    assert not one["alarms"] and not other["alarms"]


def test_one_sites_months_among_days_are_an_alarm(tables, tmp_path):
    months = rewritten(tables[0], "months.csv", os_days=lambda row, _: float(row["os_days"]) / 30)
    (alarm,) = oncofed.train([months, tables[1]], out=tmp_path, **HEAD)["alarms"]
    assert "The follow-up at months" in alarm


def test_a_stage_may_repeat_its_heading_and_a_blank_one_is_remarked(whole, tables, caplog):
    spelt = rewritten(tables[0], "spelt.csv", stage=lambda row, _: f"Stage {row['stage']}")
    blank, model = (
        rewritten(tables[0], "blank.csv", stage=lambda *_: ""),
        oncofed.load_model(whole[0]),
    )
    one, other = ([row.risk for row in model.predict(table)] for table in (tables[0], spelt))
    assert one == other and "blank" not in caplog.text
    model.predict(blank)
    assert "The stage of 90 slides is blank" in caplog.text


def test_no_test_patients_outcome_touches_the_model(tables, tmp_path):
    def split(row, number):
        return "test" if int(row["patient"].split("-")[1]) < 20 else "train"

    def days(row, number):
        return 99_000 - number if split(row, number) == "test" else row["os_days"]

    thresholds = set()
    for name, time in (("one", lambda row, _: row["os_days"]), ("other", days)):
        table = rewritten(tables[0], f"{name}.csv", split=split, t=time)
        settings = HEAD | {"time_column": "t"}
        thresholds.add(oncofed.train(table, out=tmp_path / name, **settings)["threshold"])
    assert largest_gap(tmp_path / "one", tmp_path / "other") == 0 and len(thresholds) == 1


def test_a_sites_replies_are_the_same_wherever_in_its_span_a_time_lies(tables, tmp_path):
    later = rewritten(tables[0], "later.csv", os_days=lambda row, _: float(row["os_days"]) + 1)
    for name, table in (("one", tables[0]), ("other", later)):
        run(Direct([table], tmp_path / f"at-{name}", **ALLOWED), tmp_path / name, **REAL)
    one, other = (
        json.loads((tmp_path / n / "metrics.json").read_bytes()) for n in ("one", "other")
    )
    assert one["threshold"] == other["threshold"]


def test_an_evaluation_takes_no_meaning_of_1_over_to_another_heading(whole, tmp_path):
    table = followed(tmp_path / "d", 9)
    flipped = rewritten(table, "x.csv", censorship=lambda row, _: 1 - int(row["os_event"]))
    settings = SURVIVAL | {"event_column": "censorship"}
    with pytest.raises(OncofedError, match="cannot tell whether"):
        oncofed.evaluate(whole[0], flipped, out=tmp_path / "x", **settings)
    told = oncofed.evaluate(whole[0], flipped, tmp_path / "y", positive=0, negative=1, **settings)
    assert told["test"] == oncofed.evaluate(whole[0], table, tmp_path / "z")["test"]


def test_a_private_site_takes_no_spreadsheets_date_for_a_time(tables, tmp_path, caplog):
    dated = rewritten(tables[0], "dated.csv", os_days=lambda _, n: 43000 + n)
    run(Direct([dated, tables[1]], tmp_path, **ALLOWED), tmp_path / "run", epsilon=100, **REAL)
    counts = json.loads((tmp_path / "run/metrics.json").read_bytes())["sites"]["a"]["counts"]
    assert sum(counts["train"].values()) < 10 and "holds no length of time" in caplog.text


def test_the_pages_speak_of_survival_and_never_of_cancer(whole, tmp_path, capsys):
    out = whole[0]
    external = followed(tmp_path / "d", 9)
    in_this_process("evaluate", out, external, out=tmp_path / "external")
    in_this_process("predict", out, external, out=tmp_path / "risks.csv")
    in_this_process("inspect", external, **SURVIVAL)
    said = "".join(capsys.readouterr()).replace(str(tmp_path), "")
    pages = [*out.glob("*.md"), *out.glob("tables/*.csv"), *tmp_path.glob("*/report.html")]
    for text in (said, *(re.sub("base64,[^\"']*", "", p.read_text("utf-8")) for p in pages)):
        assert not re.findall(".{0,40}cancer.{0,40}", text, re.IGNORECASE)
    for name in ("report.html", "model-card.md", "methods-paragraph.md", "tripod-ai.md"):
        assert "os_event" in (out / name).read_text("utf-8").replace("\\", "")
    tested = {row["path"]: row for row in rows_of(tmp_path / "external/predictions.csv")}
    for row in rows_of(tmp_path / "risks.csv"):
        assert float(row["risk"]) == pytest.approx(float(tested[row["path"]]["risk"]), abs=1e-4)
        assert row["risk_group"] == tested[row["path"]]["risk_group"]
    scores = json.loads((tmp_path / "external/metrics.json").read_bytes())["test"]
    assert scores["c_index"] == pytest.approx(c_index_of(list(tested.values())))


def test_an_evaluation_in_months_is_that_in_days(whole, tmp_path):
    days = followed(tmp_path / "d", 9)
    in_months = {"os_months": lambda row, _: float(row["os_days"]) / 30.4375, "os_days": None}
    months = rewritten(days, "months.csv", **in_months)
    one = oncofed.evaluate(whole[0], days, out=tmp_path / "days")
    with pytest.raises(OncofedError, match='no column "os_days"'):
        oncofed.evaluate(whole[0], months, out=tmp_path / "x")
    settings = SURVIVAL | {"time_column": "os_months"}
    other = oncofed.evaluate(whole[0], months, out=tmp_path / "months", **settings)
    assert one["test"] == pytest.approx(other["test"])


def test_images_are_explained_and_exported_with_their_risks(tmp_path):
    table = followed(tmp_path / "a", 0, are_images=True)
    results = oncofed.train(table, out=(out := tmp_path / "run"), test_share=0.5, **HEAD)
    assert results["test"]["c_index"] > 0.6
    image = table.with_name("3-0.png")
    in_this_process("predict", out, image, out=tmp_path / "risks.csv", explain=tmp_path / "maps")
    in_this_process("predict", out, table, out=tmp_path / "all.csv", patients=tmp_path / "p.csv")
    in_this_process("export", out, onnx=tmp_path / "model.onnx")
    (row,), model = rows_of(tmp_path / "risks.csv"), oncofed.load_model(out)
    assert model.predict([image])[0].risk == pytest.approx(float(row["risk"]), abs=1e-4)
    assert len(rows_of(tmp_path / "p.csv")) == 80 and "risk" in rows_of(tmp_path / "p.csv")[0]
    assert list((tmp_path / "maps").glob("*.png"))
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()


@pytest.mark.parametrize(
    "settings",
    [
        {"folds": "sites"},
        {"folds": 3, "fold": 2},
        {"test_only": "c"},
        {"secure_aggregation": True},
        {"epsilon": 8, "folds": 3, "baselines": True, "covariate": "stage:I,II"},
        {"horizon": 500, "where": "stage=I", "folds": 3},
    ],
    ids=str,
)
def test_it_goes_with_the_other_ways_to_test_and_to_protect(tables, tmp_path, settings):
    results = oncofed.train(tables, out=tmp_path, **HEAD | settings)
    assert results["test"]["c_index"] > 0.62
    assert oncofed.train(out=tmp_path) == results
    assert len(list(tmp_path.glob("evaluations/*/report.html"))) == ("test_only" in settings)


def test_follow_up_may_come_from_a_clinical_table(tables, tmp_path):
    slides = rewritten(tables[0], "slides.csv", os_days=None, os_event=None, label=None)
    clinical = rewritten(tables[0], "clinical.csv", path=None, stage=None, age=None, label=None)
    oncofed.train(slides, out=tmp_path / "joined", clinical=clinical, **HEAD)
    oncofed.train(tables[0], out=tmp_path / "one", **HEAD)
    assert largest_gap(tmp_path / "joined", tmp_path / "one") == 0


@pytest.mark.parametrize(
    "words", [("Alive", "Dead"), ("0:LIVING", "1:DECEASED"), ("FALSE", "TRUE"), ("0.0", "1.0")]
)
def test_events_as_people_write_them_give_the_same_model(tables, tmp_path, words):
    table = rewritten(tables[0], "words.csv", os_event=lambda row, _: words[int(row["os_event"])])
    for name, data in (("words", table), ("numbers", tables[0])):
        oncofed.train(data, out=tmp_path / name, **HEAD)
    assert largest_gap(tmp_path / "words", tmp_path / "numbers") == 0


def in_row_5(column, cell):
    return {column: lambda row, number: cell if number == 3 else row[column]}


@pytest.mark.parametrize(
    ("columns", "settings", "said"),
    [
        (in_row_5("os_days", "-3"), {}, 'row 5.*"-3", is negative'),
        (in_row_5("os_days", "2019-03-04"), {}, "row 5.*is a date"),
        (in_row_5("os_days", "soon"), {}, "row 5.*is no number"),
        (in_row_5("os_event", "2"), {}, 'row 5: cannot tell whether "2"'),
        ({"os_event": lambda row, _: 1 + int(row["os_event"])}, {}, 'whether "2"'),
        ({"os_event": lambda *_: 0}, {}, "No patient has the event"),
        ({"os_days": lambda _, n: f"3/{1 + n % 28}/2019"}, {}, "holds dates"),
        ({"os_days": lambda _, n: 43000 + n}, {}, "holds dates"),
        ({"censorship": lambda _, n: n % 2}, {"event_column": "censorship"}, "with `positive`"),
        ({}, {"time_column": "os_day"}, 'Did you mean "os_days"'),
        ({}, {"time_column": "os_event", "event_column": "os_days"}, "changed places"),
        ({}, {"time_column": None}, "needs both"),
        ({}, {"covariate": "os_days"}, "would give the outcome away"),
        ({"x": lambda row, _: float(row["os_days"]) / 7}, {"covariate": "x"}, "nearly repeats"),
        ({}, {"rounds": 3}, "cannot have this `rounds`"),
        ({"t": lambda row, _: row["os_days"]}, {"time_column": "t", "epsilon": 3}, "names no unit"),
        ({}, {"horizon": -1}, "horizon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_follow_up_is_refused(tables, tmp_path, columns, settings, said):
    table = rewritten(tables[0], f"{tmp_path.name}.csv", **columns)
    with pytest.raises(OncofedError, match=re.compile(said, re.DOTALL)):
        oncofed.train(table, out=tmp_path / "run", **HEAD | settings)


def test_follow_up_is_no_covariate_of_its_event_as_a_label_either(tables, tmp_path):
    with pytest.raises(OncofedError, match="would give the outcome away"):
        oncofed.train(tables, out=tmp_path, label_column="os_event", covariate="os_days", **TINY)


def test_blanks_are_counted_and_a_site_without_events_changes_no_ranking(tables, tmp_path):
    none = rewritten(tables[2], "none.csv", os_event=lambda *_: 0, **in_row_5("os_days", ""))
    results = oncofed.train([*tables[:2], none], out=tmp_path / "with", folds=3, **HEAD)
    assert any("No patient had the event at none" in warning for warning in results["warnings"])
    assert results["sites"]["none"]["test"]["c_index"] is None
    assert results["test"]["images"] == 269 and sum(results["data"]["left_out"].values()) == 1
    without = oncofed.train(tables[:2], out=tmp_path / "without", folds=3, **HEAD)
    assert results["test"]["c_index"] == pytest.approx(without["test"]["c_index"], abs=0.005)


@pytest.mark.parametrize("is_masked", [False, True])
def test_real_sites_give_what_a_simulation_does(tables, whole, tmp_path, is_masked):
    link, out = Direct(tables, tmp_path, **ALLOWED), tmp_path / "run"
    real = run(link, out, oncofed.api.draw_report, secure_aggregation=is_masked, **REAL | WHOLE)
    simulated = whole[1]
    assert largest_gap(out, whole[0]) < 1e-4
    for score in ("c_index", "auc_at_horizon", "images", "events"):
        assert real["test"][score] == pytest.approx(simulated["test"][score], abs=1e-3)
    assert real["intervals"]["c_index"] == pytest.approx(simulated["intervals"]["c_index"], 1e-3)
    ratios = [[r["hazard_ratio"], *r["adjusted_hazard_ratios"].values()] for r in (real, simulated)]
    for ours, theirs in zip(*ratios, strict=True):
        assert ours["interval"] == pytest.approx(theirs["interval"], rel=1e-2)
    for name, rival in real["rivals"].items():
        theirs = simulated["rivals"][name]["c_index"]["value"]
        assert rival["c_index"]["value"] == pytest.approx(theirs, abs=1e-3), name
    assert real["subgroups"]["age"].keys() == simulated["subgroups"]["age"].keys()
    assert (real["sites"]["a"]["test"]["c_index"] is None) == is_masked
    own, rows = own_results(tmp_path / "a")
    assert own["test"]["c_index"] == pytest.approx(c_index_of(rows)) and len(rows) == 90
    (proposal,) = Proposals(tmp_path / "a").all().values()
    assert "survival, as the time (os_days)" in proposal.description


@pytest.mark.usefixtures("no_report")
def test_a_real_study_that_dies_again_and_again_ends_alike(tables, tmp_path):
    settings = REAL | {"secure_aggregation": True, "folds": 2}
    link = Interrupted(tables, tmp_path / "1", **ALLOWED)
    results, deaths = link.to_the_end(lambda: run(link, tmp_path / "one", **settings), 9)
    calm = run(Direct(tables, tmp_path / "2", **ALLOWED), tmp_path / "other", **settings)
    assert deaths > 2 and results["test"] == pytest.approx(calm["test"])


@pytest.mark.parametrize("settings", [{"test_share": 0.4}, WHOLE], ids=str)
def test_a_private_study_at_real_sites_is_near_the_exact_one(tables, tmp_path, settings):
    link, noise = Direct(tables, tmp_path, **ALLOWED), {"epsilon": 100, "secure_aggregation": True}
    results = run(link, tmp_path / "run", oncofed.api.draw_report, **REAL | settings | noise)
    truth = c_index_of(*(own_results(tmp_path / site)[1] for site in "abc"))
    assert truth > 0.65 and results["test"]["c_index"] == pytest.approx(truth, abs=0.08)
    assert results["hazard_ratio"]["value"] > 1.5 and results["privacy"]["epsilon"] <= 100
    assert not results["not_reached"] and not list(tmp_path.glob("*/errors.log"))


@pytest.mark.usefixtures("no_report")
def test_a_site_must_allow_the_columns_of_follow_up(tables, tmp_path):
    with pytest.raises(OncofedError, match="--allow-column"):
        run(Direct(tables, tmp_path, allow_column="os_event"), tmp_path / "run", **REAL)


def test_a_site_that_the_folds_scores_lack_is_named(tables, tmp_path, no_report):
    small = followed(tmp_path / "small", 9, 6)
    settings = HEAD | {"folds": 3, "min_class_images": 7}
    results = oncofed.train([*tables, small], out=tmp_path / "run", **settings)
    assert results["test"]["images"] == 270
    assert any(text.startswith("small gave no test scores") for text in results["warnings"])
