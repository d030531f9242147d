import shutil

import pytest
from starlette.testclient import TestClient

from oncofed.console.app import create_app
from oncofed.console.jobs import Jobs
from oncofed.console.workspace import Workspace

ADDRESS, TOKEN = "http://127.0.0.1:8765", "the-token"


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    return folder


@pytest.fixture
def jobs(tmp_path):
    (folder := tmp_path / "jobs").mkdir()
    return Jobs(folder)


@pytest.fixture
def stranger(root, jobs):
    """A client that has never had the token."""
    return TestClient(create_app(Workspace(root), jobs, TOKEN), ADDRESS)


@pytest.fixture
def client(stranger):
    stranger.get("/", params={"token": TOKEN})
    stranger.headers["Origin"] = ADDRESS
    return stranger


@pytest.fixture
def run(root, finished):
    return shutil.copytree(finished[0], root / "runs/first")
