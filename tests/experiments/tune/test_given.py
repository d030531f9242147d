import pytest
from making import TINY, rows_of

import oncofed
from oncofed import OncofedError
from oncofed.api import draw_report
from oncofed.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = TINY | {"recipe": "paper", "seeds": 1, "rounds": 1, "sites": 2}
ANY_MODEL = {name: value for name, value in SMALL.items() if name not in ("model", "batch_size")}
HEADER = "model,scheme,learning_rate,batch_size,optimizer,validation_f1\n"
TWO = HEADER + "test_resnet,a,1e-4,8,adam,0.7\ntest_resnet,b,9e-4,16,adam,0.9\n"


@pytest.fixture
def schemes(hospitals, tmp_path):
    """The schemes that a table gives, with nothing trained."""

    def of(table, **settings):
        if table != "published":
            (tmp_path / "optima.csv").write_text(table, encoding="utf-8")
            table = tmp_path / "optima.csv"
        of.metrics = oncofed.tune(
            hospitals, out=tmp_path / "run", optima=table, transfer=False, **ANY_MODEL | settings
        )
        keys = "learning_rate", "batch_size", "optimizer"
        return {(r["model"], r["scheme"]): tuple(map(r.get, keys)) for r in of.metrics["schemes"]}

    return of


def test_the_published_optima_are_as_printed_and_a_tie_goes_to_the_lower_loss(schemes):
    found = schemes("published")
    assert len(found) == 18
    assert found["resnet18", "combined"] == (1.61e-4, 32, "adam")
    assert found["squeezenet1_1", "ovary"] == (3.78e-4, 16, "sgd")
    assert found["squeezenet1_1", "combined"] == (2.31e-4, 16, "adam")
    assert found["resnet50", "combined"] == (1.23e-4, 32, "adam")
    assert [w for w in schemes.metrics["warnings"] if "SGD" in w and "squeezenet1_1" in w]
    assert {model for model, _ in schemes("published", models="resnet34")} == {"resnet34"}


def test_the_rules_are_worked_out_where_the_table_lacks_them(schemes):
    assert schemes(TWO)["test_resnet", "combined"] == (pytest.approx(5e-4), 16, "adam")
    found = schemes(TWO + "test_resnet,Combined,2e-4,,,", schemes="combined,geometric,default")
    assert [found["test_resnet", rule] for rule in ("combined", "geometric", "default")] == [
        (2e-4, 16, "adam"),
        (pytest.approx(3e-4), 16, "adam"),
        (1e-3, 32, "adam"),
    ]


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(schemes):
    saved = "\ufeffMy optima\nModel;Scheme;LR;Batch size;Optimiser;Validation F1;Notes\r\n"
    saved += "Test_ResNet;a;1,00E-04;8;Adam;0,7;mine\r\n;;;\r\ntest_resnet;b;0,0009;16;ADAM;0,9\r\n"
    assert schemes(TWO) == schemes(saved, lr=0.5)
    assert "Notes is no setting" in (said := str(schemes.metrics["warnings"]))
    assert "lr = 0.5 has no effect" in said


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("path,label\na,1", {}, "optima.csv is not a table of optima"),
        (HEADER, {}, "from 1 to 1,000 rows"),
        (TWO + "test_resnet,c,fast,8,adam", {}, "row 4: lr = 'fast'"),
        (TWO + "test_resnet,c,,8,adam", {}, "row 4: it has no lr"),
        (TWO + "test_resnet,c,0,001,8,adam,1", {}, "row 4: .*stray comma"),
        (TWO + "test_resnet,c,1e-3,8,adam,nan", {}, 'row 4: validation_f1 is "nan"'),
        (TWO + "test_resnet,A,1e-3,8,adam", {}, "row 4: .*the scheme A twice"),
        (TWO + "test_vit,a,1e-3,8,adam", {}, "b, combined for some models only"),
        (TWO.replace("validation_f1", "lr"), {}, "two columns for lr"),
        (TWO.replace("0.9", ""), {}, "tie on batch_size. Give each its validation_f1"),
        (HEADER + "test_resnet,combined,1e-3,,adam", {}, "has no batch_size"),
        (HEADER + "test_resnet,combined,1e-3,8,adam", {"schemes": "default"}, "none of the"),
        (TWO, {"schemes": "surface"}, "needs a search's trials"),
        (TWO, {"model": "resnet18"}, "no row for resnet18"),
    ],
)
def test_a_table_that_cannot_be_used_is_explained(schemes, tmp_path, table, settings, message):
    with pytest.raises(OncofedError, match=message):
        schemes(table, **settings)
    assert not (tmp_path / "run").exists()


def test_a_searchs_own_schemes_train_the_same_federations_without_it(hospitals, tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    search = {"trials": 1, "search_rounds": 1, "space": "weight_decay=0.1..1"}
    searched = oncofed.tune(hospitals, out=first, schemes="combined", **SMALL | search)
    with pytest.raises(OncofedError, match="holds a search"):
        oncofed.tune(hospitals, out=first, optima="published", **ANY_MODEL)
    (tmp_path / "study.toml").write_text('optima = "first/schemes.csv"')
    given = oncofed.tune(hospitals, out=again, config=tmp_path / "study.toml", **SMALL)
    assert [row["loss"] for row in given["results"]] == [r["loss"] for r in searched["results"]]
    assert rows_of(again / "schemes.csv") == rows_of(first / "schemes.csv")
    assert given["trials"] == [] and not (again / "search").exists()
    assert oncofed.tune(out=again, config=again / "study.toml")["results"] == given["results"]


def test_one_published_cell_is_reported_with_its_leak_beside_the_study(hospitals, tmp_path):
    (tmp_path / "cell.csv").write_text(HEADER + "resnet18,combined,1.61e-4,32,adam")
    leaky = {"split_by_image": True, "validation_share": 0, "published": True}
    metrics = oncofed.tune(
        hospitals, out=tmp_path / "run", optima=tmp_path / "cell.csv", **ANY_MODEL | leaky
    )
    page = draw_report(RunFolder(tmp_path / "run")).read_text(encoding="utf-8")
    assert "repeats a leak" in page and "nothing was searched" in page and "trial saw" not in page
    (ours,) = [row for row in rows_of(tmp_path / "run/tables/published.csv") if row["Rate, here"]]
    (run,) = metrics["results"]
    assert float(ours["F1, published"]) == 0.914
    assert float(ours["F1, inflated here"]) == pytest.approx(run["inflated_weighted_f1"], abs=1e-3)
