"""FLARE's local settings, and the one job that we ever submit."""

import json
from pathlib import Path
from typing import Any

from oncofed.base.files import write_json

DISPATCHER, COURIER = (f"oncofed.deploy.flare.relay.{name}" for name in ("Dispatcher", "Courier"))
STORAGE = "storage"  # within the server's kit
_LOG_STREAMERS = ("site_log_streamer", "log_receiver")
_TRANSFER_SECONDS = 3600  # for one message on a slow link


def of_site(kit: Path) -> None:
    """Lets the coordinator start our job and see whether it runs, and gives it no other right."""
    _permit(kit, "submit_job", "view")
    _restrict(kit, COURIER)


def of_server(kit: Path) -> None:
    _permit(kit, "submit_job", "view", "manage_job", "operate")
    resources = _restrict(kit, DISPATCHER)
    resources["servers"][0] |= {"admin_timeout": 5.0, "max_num_clients": 1000}
    # FLARE runs in its kit, and would else keep these in the system's temporary folder.
    resources["snapshot_persistor"]["args"]["storage"]["args"]["root_dir"] = str(
        kit / STORAGE / "snapshots"
    )
    for component in resources["components"]:
        if component["id"] == "job_manager":
            component["args"]["uri_root"] = str(kit / STORAGE / "jobs")
    write_json(kit / "local/resources.json", resources)


def _permit(kit: Path, *rights: str) -> None:
    permissions = {
        "lead": {"byoc": "none", "shell_commands": "none"} | dict.fromkeys(rights, "any")
    }
    write_json(
        kit / "local/authorization.json", {"format_version": "1.0", "permissions": permissions}
    )


def _restrict(kit: Path, only_class: str) -> dict[str, Any]:
    resources = json.loads((kit / "local/resources.json.default").read_bytes())
    resources |= {
        "class_list_enforcement_mode": "enforce",
        "class_allow_list": [only_class],
        "allow_log_streaming": False,  # logs hold exception text, and so file names
        "components": [c for c in resources["components"] if c["id"] not in _LOG_STREAMERS],
    }
    write_json(kit / "local/resources.json", resources)
    return resources


def write_job(folder: Path) -> Path:
    write_json(
        folder / "meta.json", {"name": "oncofed", "min_clients": 1, "deploy_map": {"app": ["@ALL"]}}
    )
    server = {
        "server": {"task_request_interval": 0.1},
        "workflows": [{"id": "mail", "path": DISPATCHER}],
    }
    site: dict[str, Any] = {"executors": [{"tasks": ["letter"], "executor": {"path": COURIER}}]}
    site |= dict.fromkeys(("get_task_timeout", "submit_task_result_timeout"), _TRANSFER_SECONDS)
    for side, config in (("server", server), ("client", site)):
        write_json(folder / f"app/config/config_fed_{side}.json", {"format_version": 2, **config})
    return folder
