"""Keeps the server running, and our job running on it and on every connected site."""

import logging
import os
import shutil
import socket
import subprocess
import time
from contextlib import redirect_stdout, suppress
from typing import Any

from nvflare.fuel.flare_api.flare_api import new_secure_session

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import write_json
from oncofed.base.progress import announce
from oncofed.deploy.flare import engine, identities, policy
from oncofed.deploy.flare.door import GUEST
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.flare.invitations import answer_knocks
from oncofed.deploy.flare.mail import delete_abandoned

_SETTLE = 4  # seconds that a site may be seen without the job before the job is replaced
_LONGEST_START, _LONGEST_BACKOFF = 180, 600


def serve(home: CoordinatorFolder) -> None:
    """Runs until it is stopped."""
    record = home.record
    logging.getLogger("nvflare").setLevel(logging.CRITICAL)
    with engine.only_one(home.path, "serve"):
        _check_address(record["host"], record["port"])
        if warning := identities.ending_soon(
            identities.kit_in(home.flare / "server") / "startup/server.crt"
        ):
            log.warning(f"The server's {warning} Run `oncofed federation renew {home.path}`.")
        home.mail.mkdir(mode=0o700, exist_ok=True)
        os.chdir(identities.kit_in(home.flare / "admin"))  # FLARE walks its working folder
        home.set_status(set(), set(), {})
        try:
            _keep_serving(home)
        finally:
            home.clear_status()


def _keep_serving(home: CoordinatorFolder) -> None:
    kit, crashes = identities.kit_in(home.flare / "server"), 0
    while True:
        # A job of a killed server would stay RUNNING for good, and holds nothing of worth.
        shutil.rmtree(kit / policy.STORAGE, ignore_errors=True)
        policy.of_server(kit)
        write_json(
            kit / "disabled_clients.json", {"disabled_clients": [GUEST, *home.record["removed"]]}
        )
        with engine.running(kit, home.mail) as server:
            # A crash, unlike a refusal to start, may well not happen again.
            if not _JobSupervisor(home, server).run() and (
                server.returncode >= 0 or (crashes := crashes + 1) > 3
            ):
                raise OncofedError(
                    f"FLARE's server did not start. {engine.log_of(home.mail)} says why."
                )
        log.warning("FLARE's server stopped. Starting it again.")


def _check_address(host: str, port: int) -> None:
    try:
        address = socket.gethostbyname(host)
    except OSError:
        raise OncofedError(
            f'This machine cannot look up its own name, "{host}". Add it to DNS or the hosts file.'
        ) from None
    for attempts_left in range(10, -1, -1):  # a server that was just killed needs a moment to go
        try:
            socket.create_server((address if address.startswith("127.") else "", port)).close()
            return
        except OSError as error:
            if not attempts_left:
                raise OncofedError(
                    f"Cannot listen on port {port}: {error.strerror}. Stop what holds it."
                ) from None
            time.sleep(0.5)


class _JobSupervisor:
    """Replaces the job whenever a connected site lacks it.

    FLARE never adds a site to a running job, and one dead job process ends the job for all.
    """

    def __init__(self, home: CoordinatorFolder, server: subprocess.Popen[bytes]) -> None:
        self._home, self._server = home, server
        self._job: str | None = None
        self._lacking_since: float | None = None
        self._idle: dict[str, float] = {}  # since when a connected site has lacked the job
        self._backoff: float = _SETTLE
        self._ready, self._disabled, self._away = set[str](), set[str](), dict[str, float]()

    def run(self) -> bool:
        """Supervises until the server ends, and returns whether it ever answered."""
        session, has_answered, record = None, False, self._home.record
        deadline = time.monotonic() + _LONGEST_START
        admin = str(identities.kit_in(self._home.flare / "admin"))
        while self._server.poll() is None:
            try:
                if session is None:
                    socket.create_connection((record["host"], record["port"]), 5).close()
                    with redirect_stdout(None):
                        session = new_secure_session(
                            identities.ADMIN, admin, auto_login_max_tries=1
                        )
                if not has_answered:
                    announce(f"Serving on {record['host']}:{record['port']}. Ctrl-C stops it.")
                has_answered = True
                self._check_job(session)
            except OncofedError:
                raise
            except Exception as error:  # FLARE's client raises many types
                if not has_answered and time.monotonic() > deadline:
                    raise OncofedError(
                        f"This machine cannot log in to its own server at {record['host']}:"
                        f"{record['port']} ({error}). Check its clock, and where that name leads."
                    ) from None
                with suppress(Exception):
                    session and session.close()
                session = None
            answer_knocks(self._home)
            delete_abandoned(self._home)
            engine.rotate_audit_log(identities.kit_in(self._home.flare / "server"))
            time.sleep(1)
        return has_answered

    def _check_job(self, session: Any) -> None:
        for site in set(self._home.record["removed"]) - self._disabled:
            session.disable_client(site)
            self._disabled.add(site)
        members = set(self._home.members)
        has_clients = session.get_connected_client_list()
        rows = (session.get_client_job_status() or []) if has_clients else []
        connected = members & {
            r["client_name"] for r in rows if r["status"] not in ("no_reply", "error")
        }
        state = session.get_job_status(self._job) if self._job else "FINISHED"
        ready = {
            r["client_name"] for r in rows if state == "RUNNING" and r.get("job_id") == self._job
        }
        self._note(members, connected, ready & connected)
        is_starting = state in ("SUBMITTED", "DISPATCHED")
        if is_starting or connected <= ready:
            self._lacking_since = None
            self._backoff = self._backoff if is_starting else _SETTLE
            return
        self._lacking_since = self._lacking_since or time.monotonic()
        wait = self._backoff if state == "RUNNING" else _SETTLE
        if not self._job or time.monotonic() - self._lacking_since > wait:
            if self._job and state == "RUNNING":
                session.abort_job(self._job)
            # A site that refuses the job must not keep cutting the others off.
            self._backoff, self._lacking_since = min(1.5 * self._backoff, _LONGEST_BACKOFF), None
            self._job = session.submit_job(str(policy.write_job(self._home.flare / "job")))

    def _note(self, members: set[str], connected: set[str], ready: set[str]) -> None:
        for site in sorted(ready - self._ready):
            announce(f"{site} is connected.")
        for site in sorted(self._ready - connected):
            announce(f"{site} has gone.")
        self._ready = (self._ready & connected) | ready
        self._away = {site: self._away.get(site, time.time()) for site in members - connected}
        self._idle = {site: self._idle.get(site, time.time()) for site in connected - ready}
        stuck = {
            s: since for s, since in self._idle.items() if time.time() - since > _LONGEST_START
        }
        self._home.note_seen(connected)
        self._home.set_status(connected, ready, self._away | stuck)
