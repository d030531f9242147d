"""Runs FLARE's server or client as a child process that never outlives us."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from oncofed.base.errors import OncofedError
from oncofed.base.locks import PATIENCE, lock_of
from oncofed.base.process import end_with
from oncofed.deploy.flare.door import open_door
from oncofed.deploy.flare.mail import MAIL

_MOST_AUDIT_BYTES = 10 * 2**20
_SITE_COMMANDS = {
    f"{name}Processor"
    for name in ("Deploy", "StartJob", "AbortApp", "AbortTask", "ClientStatus", "NotifyJobStatus")
} | {"CheckResourceProcessor", "CancelResourceProcessor"}


@contextmanager
def running(kit: Path, mail: Path, site: str | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Runs the server, or this site's client. Its output goes to flare.log beside the mail."""
    side = "client" if site else "server"
    settings = ["secure_train=true", "org=oncofed", "config_folder=config"]
    settings += [f"uid={site}", "heart_beat_interval=3"] if site else []
    command = [sys.executable, "-uP", "-Xfaulthandler", "-m", __spec__.name, str(os.getpid()), side]
    command += ["-m", ".", "-s", f"fed_{side}.json", "--set", *settings]
    environment = os.environ | {MAIL: str(mail), "MALLOC_ARENA_MAX": "2", "FL_LOG_LEVEL": "WARNING"}
    with log_of(mail).open("wb") as log:
        child = subprocess.Popen(
            command,
            cwd=kit,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield child
    finally:
        stop(child)


def log_of(mail: Path) -> Path:
    return mail.with_name("flare.log")


def rotate_audit_log(kit: Path) -> None:
    """Copies and empties a large audit log, which FLARE holds open and notes every command in."""
    with suppress(OSError):
        if (path := kit / "audit.log").stat().st_size > _MOST_AUDIT_BYTES:
            shutil.copyfile(path, kit / "audit.log.1")
            os.truncate(path, 0)


def stop(child: subprocess.Popen[bytes]) -> None:
    """Stops a process and its children, since FLARE's job processes would live on."""
    family: list[psutil.Process] = []
    with suppress(psutil.Error):
        family = psutil.Process(child.pid).children(recursive=True) if child.poll() is None else []
    child.kill()
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    child.wait()


@contextmanager
def only_one(folder: Path, command: str) -> Iterator[None]:
    """Keeps a second such command out of the folder, and makes SIGTERM an orderly exit."""
    lock = FileLock(lock_of(folder, command), timeout=PATIENCE)
    try:
        lock.acquire()
    except Timeout:
        raise OncofedError(
            f"`oncofed federation {command}` is already running on {folder}. Stop that one first."
        ) from None
    before = signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(0 if command in ("serve", "join") else 143)
    )
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        lock.release()


if __name__ == "__main__":
    from nvflare.private.fed import authenticator
    from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

    _, parent, side, *sys.argv[1:] = sys.argv
    end_with(int(parent))
    # FLARE would look up this machine's address within its network, and tell the server.
    authenticator._get_client_ip = lambda: "127.0.0.1"
    # FLARE consults a site's policy only if the server asks it to. So the commands are not there.
    processors = ClientRequestProcessors.request_processors
    processors[:] = [kept for kept in processors if type(kept).__name__ in _SITE_COMMANDS]
    if side == "server":
        open_door(Path(os.environ[MAIL]))
    runpy.run_module(f"nvflare.private.fed.app.{side}.{side}_train", run_name="__main__")
