"""A site's life in the federation."""

import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.files import write_bytes
from oncofed.base.progress import announce
from oncofed.deploy.delivery import score_in_background
from oncofed.deploy.flare import engine, identities
from oncofed.deploy.flare.checks import UnreachableError, check_connection, check_data, check_policy
from oncofed.deploy.flare.mail import LETTER, PAUSE, REPLY
from oncofed.deploy.guards.policy import store_policy, with_stored_policy, without_policy
from oncofed.deploy.settings import SiteSettings
from oncofed.runs.folder import Report

_WATCH_INTERVAL = 30  # seconds


def join(folder: Path, data: Path, requested: SiteSettings, kit: Path, report: Report) -> None:
    """Runs until it is stopped, through any number of studies."""
    name, mail = identities.name_of(folder), folder / "mail"
    with engine.only_one(folder, "join"):
        settings = with_stored_policy(folder, requested)
        for line in (check_data(folder, data, settings), *check_policy(folder, settings)):
            announce(line)
        # The officer may have changed the policy meanwhile, and may again before the agent starts.
        store_policy(folder, settings := with_stored_policy(folder, requested))
        score_in_background(name, folder, data, settings)  # any that a stop cut short
        shutil.rmtree(mail, ignore_errors=True)
        mail.mkdir(mode=0o700)
        agent = None
        _wait_for_server(kit)
        threading.Thread(target=_watch_server, args=[kit], daemon=True).start()
        while True:
            with engine.running(kit, mail, name) as client:
                from oncofed.deploy.agent import Agent

                agent = agent or Agent(name, folder, data, without_policy(settings), report)
                announce(f"{name} has joined, and waits for work. Ctrl-C stops it.")
                while client.poll() is None:
                    time.sleep(PAUSE)
                    engine.rotate_audit_log(kit)
                    for letter in mail.glob(f"*.{LETTER}"):
                        if not (reply := letter.with_suffix(REPLY)).exists():
                            with suppress(FileNotFoundError):  # a newer letter took its place
                                write_bytes(reply, agent.answer(letter.read_bytes()), durable=False)
            if f"Client '{name}' is disabled" in engine.log_of(mail).read_text(errors="replace"):
                raise OncofedError(
                    f"The coordinator has removed {name}. Keep this folder, since its ledger goes "
                    f"with your patients. To come back, join with it and an invitation under a "
                    "new name."
                )
            log.warning(
                f"FLARE's client stopped; {engine.log_of(mail)} says why. Starting it again."
            )
            time.sleep(3)
            _wait_for_server(kit)


def _watch_server(kit: Path) -> None:
    """Says when the server goes away and comes back, which FLARE's client does not."""
    while True:
        time.sleep(_WATCH_INTERVAL)
        with suppress(OncofedError, OSError):
            if _wait_for_server(kit):
                announce("The server answers again.")


def _wait_for_server(kit: Path) -> bool:
    """Waits until the server answers, and returns whether it had to."""
    has_warned = False
    while True:
        try:
            check_connection(kit)
            return has_warned
        except UnreachableError as error:
            if not has_warned:
                log.warning(f"{error} Waiting for it.")
            has_warned = True
            time.sleep(1)
