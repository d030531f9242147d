"""Several outcomes in one run: in a simulation, in use, and at real sites."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from federations import Direct, approve_all, largest_gap, run, run_as_given
from making import TINY, in_this_process, rows_of
from outcomes import rewritten, sequenced
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

import oncofed
from oncofed import OncofedError
from oncofed.data.copies import search
from oncofed.deploy import messages
from oncofed.deploy.desk import HeldError
from oncofed.deploy.flare.rehearse import rehearse
from oncofed.deploy.guards.review import Proposals
from oncofed.federation import queries
from oncofed.modalities import image
from oncofed.privacy.accountant import epsilon_of
from oncofed.privacy.ledger import Ledger
from oncofed.runs.folder import RunFolder, no_report
from oncofed.runs.protections.private import budget_of
from oncofed.study.given import GivenSettings

COLUMNS = ("A", "B", "smoker")
PLAIN = {name: TINY[name] for name in TINY.keys() - {"rounds"}}
SEVERAL = PLAIN | {"label_column": COLUMNS, "positive": "mutant"}
GENES = PLAIN | {"label_column": ("A", "B"), "positive": "mutant", "rounds": 0}
WHOLE = {"folds": 3, "baselines": True, "covariate": "age:0..90", "subgroup": "smoker:0,1"}
SITE = {"allow_column": (*COLUMNS, "age")}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    root = tmp_path_factory.mktemp("outcomes")
    return [sequenced(root / name, seed) for seed, name in enumerate("abc")]


@pytest.fixture(scope="module")
def whole(tables, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "run"
    return out, oncofed.train(tables, out=out, folds=3, **SEVERAL)


def test_each_outcome_is_the_run_that_it_would_be_alone(tables, whole, tmp_path):
    out, results = whole
    for column, positive, size in (("A", "mutant", 180), ("smoker", (), 270)):
        settings = {"label_column": column, "positive": positive, "rounds": 0, "folds": 3}
        alone = oncofed.train(tables, out=tmp_path / column, **PLAIN | settings)
        ours, rows = (
            results["outcomes"][column],
            rows_of(out / f"outcomes/{column}/predictions.csv"),
        )
        assert (ours["test"], ours["intervals"]) == (alone["test"], alone["intervals"])
        auc = roc_auc_score(
            [r["label"] == "1" for r in rows], [float(r["probability"]) for r in rows]
        )
        assert len(rows) == size and ours["test"]["auc"] == pytest.approx(auc)


def test_one_table_compares_them_by_benjamini_and_hochberg(whole):
    out, results = whole
    ps, qs = ([results["significance"][c][key] for c in COLUMNS] for key in "pq")
    assert qs == pytest.approx(multipletests(ps, method="fdr_bh")[1])
    verdicts = {row["Outcome"]: row["Verdict"] for row in rows_of(out / "tables/outcomes.csv")}
    assert verdicts == {
        "A = mutant": "above chance",
        "smoker = 1": "above chance",
        "B = mutant": "may be chance",
    }
    page = (out / "report.html").read_text("utf-8")
    assert "2 of the 3 outcomes" in page and str(out.parent.parent) not in page


def test_it_resumes_from_its_folder_alone_and_takes_no_other_outcomes(tables, whole):
    out, results = whole
    assert oncofed.train(out=out) == results
    for columns in (("A", "B"), "A"):
        with pytest.raises(OncofedError, match="holds a run with"):
            oncofed.train(tables, out=out, folds=3, **SEVERAL | {"label_column": columns})


def test_its_models_predict_and_are_evaluated_together_or_one_at_a_time(whole, tmp_path, caplog):
    out, table = whole[0], sequenced(tmp_path / "d", 9)
    for _ in range(2):  # which replaces its own files
        in_this_process(
            "predict", out, table, out=tmp_path / "all.csv", patients=tmp_path / "p.csv"
        )
    assert "Do not rely on the scores of B," in caplog.text
    external = oncofed.evaluate(out, table, out=tmp_path / "external", positive="mutant")
    for column in COLUMNS:
        alone = oncofed.load_model(out / "outcomes" / column).predict(table)
        for name in ("all.csv", "p.csv"):
            scores = [float(row[f"{column}_probability"]) for row in rows_of(tmp_path / name)]
            assert scores == pytest.approx([row.probability for row in alone])
        pairs = [
            (r[column] in ("mutant", "1"), s)
            for r, s in zip(rows_of(table), scores, strict=True)
            if r[column]
        ]
        auc = roc_auc_score(*zip(*pairs, strict=True))
        assert external["outcomes"][column]["test"]["auc"] == pytest.approx(auc)
    for work in (lambda: oncofed.load_model(out), lambda: oncofed.compare_runs(out, out)):
        with pytest.raises(OncofedError, match=r"Give the folder of one, such as .*outcomes.A"):
            work()


@pytest.mark.usefixtures("empty_cache")
def test_each_image_passes_the_encoder_once_and_copies_are_sought_once(tmp_path, monkeypatch):
    table, passed = sequenced(tmp_path / "a", 0, 45, are_images=True), []
    computed = image.Images._computed

    def counting(self, examples, chunk, *rest):
        passed.extend(examples.images[index].path for index in chunk)
        return computed(self, examples, chunk, *rest)

    monkeypatch.setattr(image.Images, "_computed", counting)
    monkeypatch.setattr(search, "_search", searched := Mock(wraps=search._search))
    flags = [word for column in COLUMNS for word in ("--label-column", column)]
    settings = PLAIN | {"find_copies": True, "positive": "mutant", "batchnorm": "frozen"}
    in_this_process("train", table, *flags, out=tmp_path / "run", folds=2, **settings)
    assert len(passed) == len(set(passed)) == 45 and searched.call_count == 1


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"label_column": ("A", "C")}, 'For the outcome C: .* "C"'),
        ({"positive": "mutnat"}, 'Did you mean "mutant"'),
        ({"positive": ()}, "For the outcome A"),
        ({"epsilon": 3, "rounds": 2}, "share one"),
        ({"time_column": "age", "event_column": "smoker"}, "a run of its own"),
    ],
    ids=str,
)
def test_a_slip_in_any_outcome_is_refused_before_one_is_trained(tables, tmp_path, settings, said):
    with pytest.raises(OncofedError, match=said):
        oncofed.train(tables, out=tmp_path, **SEVERAL | settings)
    assert not (tmp_path / "outcomes").exists()


def test_a_grid_takes_one_outcome(tables, tmp_path):
    with pytest.raises(OncofedError, match="takes one outcome"):
        oncofed.compare(tables, out=tmp_path, **SEVERAL)


def test_named_classes_and_odd_headings_stay_apart_and_stay_text(tables, tmp_path):
    odd = {"../<i>": lambda row, _: row["A"], "=x": lambda _, n: "pqr"[n % 3]}
    table = rewritten(tables[0], "odd.csv", **odd)
    results = oncofed.train(table, out=tmp_path, label_column=list(odd), classes="all", **PLAIN)
    assert [len(one["classes"]) for one in results["outcomes"].values()] == [2, 3]
    assert len(list(tmp_path.glob("outcomes/*/model.safetensors"))) == 2
    assert "../<i>" not in (tmp_path / "report.html").read_text("utf-8")
    assert "'=x" in (tmp_path / "tables/outcomes.csv").read_text("utf-8")


@pytest.mark.parametrize("is_masked", [False, True])
def test_real_sites_give_what_a_simulation_does(tables, tmp_path, is_masked):
    settings, link = (
        GENES | WHOLE | {"secure_aggregation": is_masked},
        Direct(tables, tmp_path, **SITE),
    )
    real = run(link, tmp_path / "real", oncofed.api.draw_report, **settings)
    simulated = oncofed.train(tables, out=tmp_path / "own", **settings)
    for column in "AB":
        assert (
            largest_gap(*(tmp_path / name / "outcomes" / column for name in ("real", "own"))) < 1e-4
        )
        ours, theirs = (results["outcomes"][column] for results in (real, simulated))
        assert ours["test"]["images"] == 180  # with the rows that lack the site's own label
        assert ours["test"]["auc"] == pytest.approx(theirs["test"]["auc"], abs=0.01)
        assert len(ours["subgroups"]["smoker"]) == 2 and ours["baselines"]
    assert real["significance"]["A"]["q"] < 0.001 and real["significance"]["B"]["q"] > 0.05


def test_an_unreadable_file_without_the_sites_own_label_stops_no_study(tmp_path):
    table = sequenced(tmp_path / "data/a", 0)
    table.with_name("1.npy").write_bytes(b"damaged")
    results = run(Direct([table], tmp_path, **SITE), tmp_path / "run", folds=2, **GENES)
    assert results["outcomes"]["A"]["test"]["images"] == 59
    assert "1.npy" in next(tmp_path.glob("a/runs/*-1/metrics.json")).read_text("utf-8")


def test_a_rehearsal_refuses_an_outcome_that_real_sites_would_leave_empty(tables, tmp_path):
    with pytest.raises(OncofedError, match=r"none of smoker\. Add --positive 1"):
        rehearse(GivenSettings(SEVERAL | {"data": tables}, {}), RunFolder(tmp_path), no_report)


def test_all_outcomes_together_spend_exactly_one_budget():
    for columns in (1, 2, 10):
        study = oncofed.Study(label_column=list("abcdefghij"[:columns]), epsilon=3, folds=5)
        budget = budget_of(study.with_aim("training"))
        purposes = "counts", "directions", "both", "agreement", "scores"
        precision = columns * sum(budget.noise_std(purpose) ** -2 for purpose in purposes)
        assert epsilon_of(precision**-0.5, study.delta) == pytest.approx(3, abs=0.01)


@pytest.fixture
def private(tables, tmp_path):
    link = Direct(tables, tmp_path, usual=True, epsilon_cap=45, **SITE)
    settings = GENES | {"epsilon": 40, "folds": 5, "allow_few_patients": True}
    return link, lambda out="run": run_as_given(link, tmp_path / out, **settings)


def test_an_officer_approves_once_and_the_ledger_is_charged_once(private, tmp_path, capsys):
    _, train = private
    with pytest.raises(HeldError) as held:
        train()
    ((name, proposal),) = Proposals(tmp_path / "a").all().items()
    assert f"{name} awaits" in str(held.value)
    assert "A = mutant or not; B = mutant or not" in proposal.description
    approve_all(*(tmp_path / site for site in "abc"))
    results = train()
    assert results["outcomes"]["A"]["test"]["auc"] > 0.8 and results == train()
    assert (
        Ledger(tmp_path / "a").spent() == (40, 1e-5) and len(Proposals(tmp_path / "a").all()) == 1
    )
    in_this_process("federation", "ledger", tmp_path / "a")
    assert capsys.readouterr().out.count("ε = 40") == 2  # the study's, and the total
    with pytest.raises(OncofedError, match="cap"):
        train("again")


def test_too_few_patients_for_any_outcome_stop_the_study_while_its_budget_is_whole(
    tables, tmp_path
):
    rare = [rewritten(t, "rare.csv", B=lambda *_: "wildtype") for t in tables]
    link, settings = Direct(rare, tmp_path, **SITE), GENES | {"epsilon": 40, "folds": 5}
    with pytest.raises(OncofedError, match="For the outcome B") as stop:
        run_as_given(link, tmp_path / "run", **settings)
    spent = Ledger(tmp_path / "a").spent()[0]
    assert spent < 10 and f"only ε = {spent:g}" in str(stop.value)
    results = run_as_given(link, tmp_path / "run", allow_few_patients=True, **settings)
    assert results["outcomes"]["A"]["test"]["auc"] > 0.8 and Ledger(tmp_path / "a").spent()[0] == 40


@pytest.mark.servers
def test_a_rehearsal_of_several_outcomes_runs_and_runs_again(tables, tmp_path):
    given = GivenSettings(GENES | {"data": tables, "exact": True}, {})
    first = rehearse(given, RunFolder(tmp_path), no_report)
    assert first.outcomes["A"].data.images == 180
    assert rehearse(given, RunFolder(tmp_path), no_report).significance == first.significance


def test_a_coordinator_gets_no_further_share_of_the_budget(private, tmp_path):
    link, train = private
    with pytest.raises(HeldError):
        train()
    approve_all(*(tmp_path / site for site in "abc"))
    train()
    header = next(m.header for _, m, _ in link.received if isinstance(m.query, queries.Enrol))
    enrol, study = queries.Enrol(torch.zeros(3, 2).double()), header.as_approved.run

    def code_for(run, column):
        question = header.question.model_copy(update={"label_column": column})
        changed = header.model_copy(update={"run": run, "question": question})
        return link.code_for("a", messages.encode_query(messages.QueryMessage(changed, enrol)))

    for run_name, column in (("3", "A"), ("01", "A"), ("2", "A"), ("3", "smoker"), ("1", None)):
        assert code_for(f"{study}-{run_name}", column) == "bad-message"


def test_a_site_must_allow_every_outcome_before_it_answers_for_any(tables, tmp_path):
    with pytest.raises(OncofedError, match="--allow-column"):
        run(Direct(tables, tmp_path, allow_column="A"), tmp_path / "run", **GENES)
    assert not list(tmp_path.glob("a/runs/*"))


@pytest.mark.parametrize("noise", [{}, {"epsilon": 30}], ids=str)
def test_a_site_that_only_tests_scores_every_outcome_under_one_approval(tables, tmp_path, noise):
    run(Direct(tables, tmp_path, **SITE), tmp_path / "run", test_only="c", **GENES | noise)
    paths = sorted(tmp_path.glob("run/outcomes/*/evaluations/*/metrics.json"))
    aucs = [json.loads(path.read_bytes())["test"]["auc"] for path in paths]
    assert aucs[0] > 0.75 > aucs[1] and len(Proposals(tmp_path / "c").all()) == 1
    assert Ledger(tmp_path / "c").spent()[0] == noise.get("epsilon", 0)


def test_outcomes_of_pure_chance_are_seldom_found(tables, tmp_path):
    random = np.random.default_rng(0)
    columns = {f"c{n}": lambda *_: random.integers(2) for n in range(20)}
    table = rewritten(tables[0], "chance.csv", **columns)
    results = oncofed.train(table, out=tmp_path, label_column=list(columns), folds=3, **PLAIN)
    ps, qs = ([one[key] for one in results["significance"].values()] for key in "pq")
    assert min(qs) > 0.05 and np.mean(np.array(ps) < 0.2) <= 0.2 and min(ps) < 0.5
