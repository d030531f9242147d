import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import tomli_w
from federations import holding_marker, largest_gap, marked_sites
from making import TINY, free_port, is_listening, oncofed_cli, until

import oncofed
from oncofed.deploy.flare import engine


@pytest.mark.servers
@pytest.mark.skipif(os.name != "posix", reason="POSIX processes")
@pytest.mark.usefixtures("no_report")
def test_a_superlink_and_three_supernodes_give_trains_weights_under_masks(tmp_path, monkeypatch):
    tables = marked_sites(tmp_path / "data")
    settings = TINY | {"method": "scaffold", "recipe": "paper", "rounds": 1}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert oncofed_cli("new", "flower").returncode == 0
    Path("flower-app/study.toml").write_text(tomli_w.dumps(settings | {"exact": True}))
    port = free_port()
    Path("link").mkdir()
    connection = {
        "superlink": {"default": "own", "own": {"address": f"127.0.0.1:{port}", "insecure": True}}
    }
    Path("link/config.toml").write_text(tomli_w.dumps(connection))
    with ExitStack() as stack:

        def start(home, *arguments):
            environment = os.environ | {"FLWR_HOME": str(tmp_path / home)}
            process = subprocess.Popen(list(map(str, arguments)), env=environment)
            stack.callback(engine.stop, process)
            return process

        local = "--insecure", "--host", "127.0.0.1", "--port"
        start(
            "link",
            "flower-superlink",
            *local,
            port,
            "--disable-runtime-dependency-installation",
            "--database",
            "link/state.db",
        )
        until(lambda: is_listening(port))
        for table in tables:
            name = table.parent.name
            own = f'name="{name}" folder="{tmp_path / name}" data="{table}" '
            own += 'threads=1 device="cpu" find-copies=false min-class-images=0 '
            own += "allow-exact=true hold-studies=false"
            start(
                f"node-{name}",
                "flower-supernode",
                *local,
                free_port(),
                "--superlink",
                f"127.0.0.1:{port}",
                "--node-config",
                own,
            )
        sites = "--run-config", "sites=3"
        assert start("link", "flwr", "run", "flower-app", "own", "--stream", *sites).wait(1800) == 0
    oncofed.train(tables, out="simulated", secure_aggregation=True, **settings)
    assert largest_gap(Path("runs/flower"), Path("simulated")) == 0
    assert Path("runs/flower/report.html").exists() and any(Path("a").glob("runs/*/report.html"))
    assert not holding_marker(Path("link"), Path("runs"))
