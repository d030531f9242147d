from statistics import fmean

import pytest
from making import class_folders, rows_of
from sklearn.metrics import f1_score

import oncofed
from oncofed.report import draw_report
from oncofed.report.reproduce.transfer import findings
from oncofed.runs.results import parse_results

# These two have no weights on the Hub, so this is the test of their whole path.
TOY = {"models": "alexnet,squeezenet1_1", "weights": "none", "seeds": 1, "trials": 0}
TOY |= {"image_size": 64, "rounds": 1, "local_epochs": 1, "threads": 1, "find_copies": False}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The sets are given in the other order, and one model is searched afterwards."""

    def draw(folder):  # only the study's own report
        return (
            draw_report(folder)
            if folder.path == out
            else (folder / "report.html").write_text("</html>")
        )

    root = tmp_path_factory.mktemp("tissue")
    data = [
        class_folders(root / name, seed, benign=20, malignant=20)
        for seed, name in enumerate(("colon", "ovarian"))
    ]
    out, searched = root / "run", TOY | {"models": "squeezenet1_1", "trials": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oncofed.api.draw_report", draw)
        metrics = oncofed.reproduce("transfer", data, out=out, **TOY)
        table = rows_of(out / "tables/f1.csv")
        plan = oncofed.reproduce("transfer", data, out=out, dry_run=True, **searched)
        oncofed.reproduce("transfer", data, out=out, **searched)
    return out, metrics, table, plan


def test_each_cell_and_the_mean_over_models_are_those_of_the_runs(study):
    out, _, table, _ = study

    def weighted_f1(model):
        (path,) = out.glob(f"schemes/{model}/runs/*/ovary-*/seed-0/predictions.csv")
        labels, calls = zip(
            *((row["label"], row["predicted"]) for row in rows_of(path)), strict=True
        )
        return f1_score(labels, calls, average="weighted")

    ours = [weighted_f1("alexnet"), weighted_f1("squeezenet1_1")]
    cells = [row for row in table if row["Scheme"] == "ovary"]
    assert [float(row["Published"]) for row in cells] == pytest.approx([0.882, 0.954, 0.918])
    assert [float(row["Held out"]) for row in cells] == pytest.approx([*ours, fmean(ours)])


def test_a_later_search_runs_alone_and_stands_beside_the_right_set(study):
    out, _, _, plan = study
    assert [run["state"] for run in plan["runs"]] == ["finished", "to run"]
    trials = rows_of(out / "search/squeezenet1_1/trials.csv")
    for row, name in zip(rows_of(out / "tables/search.csv"), ("ovarian", "colon"), strict=True):
        least = min(float(trial["validation_loss"]) for trial in trials if trial["data"] == name)
        assert row["Set"][:4] == name[:4] and float(row["Its loss here"]) == pytest.approx(least)


def test_random_weights_get_no_verdict(study):
    found = findings(parse_results(study[1]))
    assert found.headline.startswith("From random weights") and not found.claims.rows


@pytest.mark.parametrize(
    ("intervals", "headline"),
    [
        ([(0.01, 0.03), (0.01, 0.03)], "is clearly the best"),
        ([(0.01, 0.03), (-0.01, 0.05)], "is not clearly the best"),
        ([(0.01, 0.03), (-0.03, -0.01)], "is clearly not the best"),
        ([None, None], "cannot say"),
    ],
)
def test_the_headline_follows_the_paired_intervals(study, intervals, headline):
    metrics = study[1]
    parts = {
        place: part | {"settings": part["settings"] | {"weights": "torchvision"}}
        for place, part in metrics["parts"].items()
    }
    gaps = {
        name: gap | {"interval": interval}
        for (name, gap), interval in zip(metrics["combined_less"].items(), intervals, strict=True)
    }
    found = findings(parse_results(metrics | {"parts": parts, "combined_less": gaps}))
    assert headline in found.headline
    assert (found.claims.rows[0][-1] == "Agrees") == (headline == "is clearly the best")


def test_weights_that_cannot_be_had_stop_the_study_before_any_training(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    data = [
        class_folders(tmp_path / name, seed, benign=20, malignant=20)
        for seed, name in enumerate(("colon", "ovarian"))
    ]
    pretrained = TOY | {"weights": "torchvision"}
    with pytest.raises(
        oncofed.OncofedError, match=r"weights of alexnet .* only the other `models`"
    ):
        oncofed.reproduce("transfer", data, out=tmp_path / "run", **pretrained)
    assert not list(tmp_path.glob("run/**/predictions.csv"))
