"""Only the user's own browser gets in, and it gets only what the user chose."""

import re
import socket
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest
from browsing import console
from making import oncofed_cli

from oncofed.console import app

PAGES = [path for module in app._MODULES for path in module.PAGES]
ACTIONS = [path for module in app._MODULES for path in module.ACTIONS]


def test_nothing_answers_without_the_token(stranger, jobs):
    own = {"Origin": str(stranger.base_url)}
    for token in (None, "", "the-toke", "the-token0", "thé"):
        query = {} if token is None else {"token": token}
        for path in [*PAGES, "/console.js", "/other"]:
            assert stranger.get(path, params=query).status_code == 403
        for path in ACTIONS:
            assert stranger.post(path, params=query, headers=own).status_code == 403
    assert not stranger.cookies and not jobs.all()


@pytest.mark.parametrize("host", ["clinic.example", "127.0.0.1.example", "localhost:1@example", ""])
def test_another_host_name_is_refused_even_with_the_token(client, host):
    reply = client.get("/", params={"token": "the-token"}, headers={"Host": host})
    assert reply.status_code == 403 and "127.0.0.1" in reply.text


def test_a_port_that_ssh_forwards_is_served(stranger):
    assert stranger.get("http://localhost:9000/?token=the-token").status_code == 200
    assert stranger.get("http://localhost:9000/runs").status_code == 200


@pytest.mark.parametrize("origin", [None, "null", "http://clinic.example", "http://127.0.0.1:8888"])
def test_a_form_from_any_other_page_starts_nothing(client, jobs, origin):
    del client.headers["Origin"]
    headers = {"Origin": origin} if origin else {}
    assert {client.post(path, headers=headers).status_code for path in ACTIONS} == {403}
    assert not jobs.all()


def test_no_address_reaches_a_run_outside_the_folder(client, root, finished):
    for at in (str(finished[0]), f"../../{finished[0].parent.name}/run", "a/../..", ".ssh", "a\0b"):
        for path in PAGES:
            reply = client.get(path, params={"at": at, "name": "report.html", "n": 0, "job": at})
            is_refused = reply.status_code == 404 or "does not run on Windows" in reply.text
            assert is_refused or path in ("/", "/runs", "/compare", "/federation/new")


def test_only_a_runs_own_results_are_served(client, run, tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    (run / "model-card.md").unlink()
    (run / "model-card.md").symlink_to(secret)

    def get(name):
        return client.get("/run/file", params={"at": "runs/first", "name": name})

    for name in ("model-card.md", "../../../secret", str(secret), ".oncofed.json", "splits.csv"):
        assert get(name).status_code == 404
    assert get("model.safetensors").content == (run / "model.safetensors").read_bytes()
    assert get("report.html").headers["Content-Security-Policy"].startswith("sandbox;")


def test_no_page_is_kept_by_the_browser_or_holds_the_token(stranger, root):
    for number in range(101):
        (root / f"{number}.csv").touch()
    reply = stranger.get("/browse", params={"token": "the-token"})
    assert "start=100" in reply.text and "the-token" not in reply.text
    assert reply.headers["Cache-Control"] == "no-store"
    assert "httponly" in reply.headers["Set-Cookie"].lower()


def test_the_command_listens_on_loopback_alone_under_a_new_token(root, tmp_path):
    with console(root, tmp_path) as first, console(root, tmp_path) as second:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=\w{48}", first)
        assert urlsplit(first).query != urlsplit(second).query
        with urlopen(first) as reply:
            assert "Run the demo" in reply.read().decode()
        sockets = [c for child in psutil.Process().children() for c in child.net_connections()]
        assert {c.laddr.ip for c in sockets if c.laddr.port == urlsplit(first).port} == {
            "127.0.0.1"
        }


def test_a_taken_port_and_a_missing_folder_are_explained(root, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = oncofed_cli("ui", root, port=taken.getsockname()[1])
    assert done.returncode == 1 and "Cannot listen on --port" in done.stderr
    assert "is not a folder" in oncofed_cli("ui", root / "missing").stderr
