"""A researcher's own method, from every door that it can come in by."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from federations import Direct, largest_gap, run
from making import TINY, command, in_this_process, oncofed_cli, rows_of
from plugins import FAIR, PAGE, PROGRAM, TELLING, install

import oncofed
from oncofed import OncofedError, Study
from oncofed.api import draw_report
from oncofed.methods import Correction, Method
from oncofed.runs.folder import RunFolder
from oncofed.study.given import given_settings

pytestmark = pytest.mark.usefixtures("no_report", "own_folder")
PAPER = TINY | {"recipe": "paper"}


def results_of(out):
    return rows_of(Path(out, "results.csv"))


def test_the_docs_build_check_train_compare_and_tune_a_whole_method(hospitals, monkeypatch):
    assert len(FAIR.splitlines()) < 40
    Path("fair.py").write_text(FAIR)
    for hospital, name in zip(hospitals, ("hospital-a", "hospital-b"), strict=True):
        shutil.copytree(hospital, name)
    for line in re.findall(r"^oncofed (.*)", PAGE, re.MULTILINE):
        in_this_process(*shlex.split(line), **{} if line.startswith("predict") else PAPER)
    train = oncofed.train
    monkeypatch.setattr(oncofed, "train", lambda *data, **more: train(*data, **PAPER | more))
    exec(PROGRAM)

    assert largest_gap(Path("runs/fair"), Path("runs/from-python")) == 0
    first_seed = [row for row in results_of("runs/grid") if row["seed"] == "0"]
    assert [(row["method"], row["q"]) for row in first_seed] == [
        ("fedavg", ""),
        ("fair:Fair", "0.5"),
        ("fair:Fair", "2"),
    ]
    gaps = [largest_gap(Path("runs/fair"), Path("runs/grid", row["folder"])) for row in first_seed]
    assert min(gaps[:2]) > gaps[2] == 0
    tried = {float(row["pull"]) for row in rows_of(Path("runs/search/trials.csv"))}
    assert len(tried) == 4 and all(0.001 <= pull <= 1 for pull in tried)
    assert len(rows_of(Path("scores.csv"))) == 30
    assert "fair:Fair" in draw_report(RunFolder(Path("runs/grid").absolute())).read_text("utf-8")


def test_a_step_under_a_wrong_name_is_a_warning(caplog):
    class Typo(Method):
        def aggregate(self, server, total):
            return server

    for method in ("fedavg", "fedyogi", Typo):
        oncofed.Study(method=method)
    (warning,) = caplog.messages
    assert "trains as FedAvg. If `aggregate`" in warning


def test_a_class_that_spells_out_a_shipped_method_gives_its_weights(hospitals):
    class Mine(Method):
        strength: float = 1

        def correction(self, broadcast, memory):
            return Correction(pull=self.strength)

    settings = PAPER | {"strength": 0.3, "mu": 0.3, "seeds": 1}
    oncofed.compare(hospitals, out="grid", methods=[Mine, "fedprox", "fedavg"], **settings)
    mine, fedprox, fedavg = (Path("grid", row["folder"]) for row in results_of("grid"))
    assert largest_gap(mine, fedprox) == 0 < largest_gap(mine, fedavg)


@pytest.mark.servers
def test_a_class_of_a_script_reaches_worker_processes(hospitals):
    arguments = PAPER | {"data": list(map(str, hospitals)), "out": "grid", "q": 2, "seeds": 2}
    Path("script.py").write_text(
        f"{FAIR}\nif __name__ == '__main__':\n    import oncofed\n"
        f"    oncofed.compare(methods=[Fair], jobs=2, **{arguments})\n"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert [row["status"] for row in results_of("grid")] == ["finished"] * 2
    oncofed.train(hospitals, out="alone", method="script:Fair", q=2, **PAPER)
    assert largest_gap(Path("alone"), Path("grid", results_of("grid")[0]["folder"])) == 0


def test_an_entry_point_gives_a_name_that_a_study_file_may_use(hospitals, own_folder):
    Path("fair.py").write_text(FAIR)
    install(own_folder, "fair", Fairly="fair:Fair", fedavg="fair:Fair")
    sys.path.append(str(own_folder))
    Path("study.toml").write_text('method = "fairly"\nq = 3')
    settings = oncofed.train(hospitals, out="run", config="study.toml", **PAPER)["settings"]
    assert (settings["method"], settings["q"], settings["pull"]) == ("fairly", 3, 0.01)
    assert Study(method="fedavg").method.implementation.__name__ == "FedAvg"
    with pytest.raises(OncofedError, match='Did you mean "Fairly"'):
        Study(method="farly")


def test_nothing_that_a_run_stored_imports_its_method(hospitals, own_folder):
    Path("fair.py").write_text(TELLING)
    oncofed.compare(hospitals, out="grid", methods="fair:Fair", seeds=1, **PAPER)
    trained = Path("grid", results_of("grid")[0]["folder"])
    del sys.modules["fair"]
    Path("fair.py.imported").unlink()

    for name, folder in (("train", trained), ("compare", Path("grid"))):
        with pytest.raises(
            OncofedError, match=r"If you trust that code, add: --methods? fair:Fair"
        ):
            in_this_process(name, config=folder / "study.toml", out="again")
    in_this_process("inspect", hospitals[0], config=trained / "study.toml")
    in_this_process("predict", trained, hospitals[1], out="scores.csv")
    in_this_process("evaluate", trained, hospitals[1])
    assert "fair:Fair" in draw_report(RunFolder(own_folder / trained)).read_text("utf-8")
    oncofed.compare(hospitals, out="grid", methods="fedavg", seeds=1, **PAPER)
    assert not Path("fair.py.imported").exists()

    in_this_process("train", config=trained / "study.toml", out="again", method="fair:Fair")
    assert largest_gap(trained, Path("again")) == 0 and Path("fair.py.imported").exists()


def test_a_run_goes_on_after_a_new_comment_but_not_after_a_new_step_or_option(hospitals):
    def train(source, **settings):
        Path("fair.py").write_text(source)
        sys.modules.pop("fair", None)
        return oncofed.train(hospitals, out="run", method="fair:Fair", **PAPER | settings)

    train(FAIR, rounds=1)
    with pytest.raises(OncofedError, match="holds a run with method's code"):
        train(FAIR.replace("+ mean", "+ mean / 2"))
    with pytest.raises(OncofedError, match=r"q = 1.0 \(now 2.0\)"):
        train(FAIR, q=2)
    assert len(train(FAIR.replace("+ mean)", "+ mean)  # a remark"))["history"]) == 2


def test_the_installed_command_finds_a_file_here_and_shows_its_options():
    Path("fair.py").write_text(FAIR)
    script = shutil.which("oncofed", path=sysconfig.get_path("scripts"))
    words = [script, *command("train", "--help", method="fair:Fair")[3:]]
    shown = subprocess.run(words, capture_output=True, encoding="utf-8", check=True).stdout
    assert "Options of fair:Fair" in shown and "--pull" in shown


@pytest.mark.parametrize(
    ("body", "settings", "message"),
    [
        ("pass", {"method": "own:Mien"}, 'own has no class Mien. Did you mean "Mine"'),
        ("pass", {"method": "own.py:Mine"}, "give it as module:Class"),
        ("pass", {"method": "gone:Mine"}, "gone cannot be imported.*Install that"),
        ("pass", {"method": "os:getcwd"}, "not a subclass of oncofed.methods.Method"),
        ("1 / 0", {}, "ZeroDivisionError"),
        ("rounds: int = 3", {}, '"rounds" already means something'),
        ("seeds: int = 3", {}, '"seeds" already means something'),
        ("q: float", {}, '"q" has no default'),
        ("Q: float = 1", {}, "in lower-case"),
        ("q: tuple = ()", {}, "a number, a word or a switch"),
        ("q: float = 1", {"q": "much"}, "q = 'much'"),
        ("q: float = 1", {"qq": 1}, '"qq" is not a setting'),
    ],
)
def test_a_faulty_plug_in_gets_one_message(body, settings, message):
    Path("own.py").write_text(f"from oncofed.methods import Method\nclass Mine(Method):\n {body}\n")
    with pytest.raises(OncofedError, match=message):
        Study(**{"method": "own:Mine"} | settings)


def test_a_real_site_runs_only_a_method_that_it_allows_with_the_same_code(hospitals, own_folder):
    Path("fair.py").write_text(TELLING)
    settings = {"method": Study(method="fair:Fair").method, "q": 2, "recipe": "paper"}
    oncofed.train(hospitals, out="simulated", **TINY | settings)
    allowing = Direct(hospitals, own_folder, allow_method="fair:Fair")
    run(allowing, own_folder / "real", **settings)
    assert largest_gap(Path("real"), Path("simulated")) == 0

    message = allowing.posted[0]
    del sys.modules["fair"]
    Path("fair.py.imported").unlink()
    assert Direct(hospitals, own_folder).code_for("north", message) == "method"
    assert not Path("fair.py.imported").exists()
    Path("fair.py").write_text(FAIR.replace("+ mean", "- 2 * mean"))
    edited = Direct(hospitals, own_folder, allow_method="fair:Fair")
    assert edited.code_for("north", message) == "method"
    assert "is not the coordinator's" in Path("north/errors.log").read_text("utf-8")


def test_the_digest_is_of_the_class_in_use_and_of_all_its_functions():
    helper = FAIR + "\n    @staticmethod\n    def help():\n        return 1\n"
    Path("fair.py").write_text(helper)
    first = Study(method="fair:Fair").method.code
    Path("fair.py").write_text(helper.replace("return 1", "return 22"))
    assert Study(method="fair:Fair").method.code == first
    del sys.modules["fair"]
    assert Study(method="fair:Fair").method.code != first


def test_neither_a_trial_nor_a_sites_file_imports_a_module(hospitals):
    Path("fair.py").write_text(TELLING)
    settings = PAPER | {"trials": 1, "search_rounds": 1}
    oncofed.tune(hospitals[0], out="search", **settings)
    (trial,) = Path("search").rglob("trial-0.json")
    trial.write_text(
        trial.read_text("utf-8").replace('"values": {', '"values": {"method": "fair:Fair",')
    )
    with pytest.raises(OncofedError, match="is damaged"):
        oncofed.tune(hospitals[0], out="search", **settings)
    Path("site.toml").write_text('allow_method = "fair:Fair"')
    with pytest.raises(OncofedError, match="add: --allow-method fair:Fair"):
        given_settings("site.toml", {})
    assert not Path("fair.py.imported").exists()


def test_an_exception_in_a_users_method_is_one_message_with_its_line(hospitals, own_folder):
    Path("faulty.py").write_text(
        "from oncofed.methods import Method\n\nclass Faulty(Method):\n"
        "    def step(self, server, total):\n        return {}['absent']\n"
    )
    done = oncofed_cli("train", *hospitals, out="run", method="faulty:Faulty", **TINY)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert re.search(
        r"failed in step, at line 5 of .*faulty\.py \(KeyError: 'absent'\)", done.stderr
    )
