import gc
import json
import os
import random
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from making import DEVICE, METRICS_SCHEMA, TINY, class_folders, clinic

import oncofed
from oncofed.base.process import set_up_process

os.environ |= {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OMP_NUM_THREADS": "1",
}
if DEVICE == "cpu":  # or a command that is given no device would choose a GPU
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
set_up_process()  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # or each of a grid's collections would walk every imported module


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ONCOFED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Tests write thousands of small files, and none has to outlast a power cut."""
    monkeypatch.setattr(os, "fsync", lambda file: None)


@pytest.fixture(scope="session", autouse=True)
def no_waiting_at_sites():
    """Agents in this process reply at once, and score a private model before they do."""
    from federations import no_report

    from oncofed.deploy.delivery import score_pending

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oncofed.deploy.guards.pacing.sleep", lambda seconds: None)
        scoring = partial(score_pending, report=no_report)
        patch.setattr("oncofed.deploy.agent.score_in_background", scoring)
        yield


@pytest.fixture(autouse=True)
def repeatable_secrets(request, monkeypatch):
    """A real site's secrets differ from draw to draw, but not from one pytest to the next."""
    draws = random.Random(request.node.nodeid)
    stand_in = SimpleNamespace(
        token_bytes=draws.randbytes, token_hex=lambda size: draws.randbytes(size).hex()
    )
    for module in ("keystream", "identity"):
        monkeypatch.setattr(f"oncofed.privacy.{module}.secrets", stand_in)


@pytest.fixture(autouse=True)
def results_fit_the_published_schema(tmp_path):
    yield
    for path in [*tmp_path.glob("metrics.json"), *tmp_path.glob("*/metrics.json")][:1]:
        METRICS_SCHEMA.validate(json.loads(path.read_bytes()))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONCOFED_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than a tiny run, so this leaves a blank page."""
    monkeypatch.setattr(
        "oncofed.api.draw_report", lambda run: (run / "report.html").write_text("</html>")
    )


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """The current folder. What a test imports from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    root = tmp_path_factory.mktemp("hospitals")
    return [
        class_folders(root / "north", seed=1, benign=24, malignant=16),
        class_folders(root / "south", seed=2, benign=20, malignant=10),
    ]


@pytest.fixture(scope="session")
def finished(hospitals, tmp_path_factory):
    """A run that tests may read but not change."""
    out = tmp_path_factory.mktemp("finished") / "run"
    return out, oncofed.train(hospitals, out=out, baselines=True, **TINY)


@pytest.fixture(scope="session")
def clinics(tmp_path_factory):
    root = tmp_path_factory.mktemp("clinics")
    return [clinic(root / name, seed) for seed, name in enumerate(("east", "west"))]
