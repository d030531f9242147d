"""A site's checks, and its life in the federation."""

import json
import logging
import shutil
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from cryptography import x509

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import write_bytes
from oncofed.base.progress import announce
from oncofed.base.wording import counted, listed
from oncofed.data.account import survey_warnings
from oncofed.data.groups import class_counts
from oncofed.data.images.cache import Cache
from oncofed.data.survey import survey
from oncofed.deploy.flare import engine, identities
from oncofed.deploy.flare.mail import LETTER, PAUSE, REPLY
from oncofed.deploy.settings import (
    SiteSettings,
    check_has_patients,
    check_is_embedded,
    check_what_is_named,
)
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger
from oncofed.runs.folder import Report

_MOST_SKEW = 120  # seconds between the two clocks
log = logging.getLogger(__name__)


class UnreachableError(OncofedError):
    """The server may yet come up."""


def check(folder: Path, data: Path, settings: SiteSettings, kit: Path) -> Iterator[str]:
    """A line for each check that passes. The first that fails raises."""
    yield _check_data(data, settings)
    yield from _check_policy(folder, settings)
    approved, ours = (
        formats.SITE_IDENTITY.read(folder / identities.SITE)["versions"],
        identities.versions(),
    )
    if approved != ours:
        log.warning(
            f"The coordinator had {approved} when it approved this site, and this machine now has "
            f"{ours}. Make sure that it has changed too, or each task will be refused."
        )
    agreement = ", as the coordinator had at approval" if approved == ours else ""
    yield f"Version: oncofed {ours['oncofed']} and FLARE {ours['nvflare']}{agreement}."
    yield f"Fingerprint: {identities.fingerprint(kit)}. Compare it with the coordinator's."
    yield from _check_connection(kit)


def _check_data(data: Path, settings: SiteSettings) -> str:
    check_what_is_named(settings)
    if settings.device not in ("auto", "cpu"):
        from oncofed.training.hardware import choose_device

        choose_device(settings.device)
    found = survey(
        [data], settings, Cache(), [], settings.reading_threads, strict=True, may_lack_classes=True
    )
    check_is_embedded(found, settings)
    check_has_patients(found, settings)
    for warning in survey_warnings(found):
        log.warning(warning)
    if len({image.site for image in found.images}) > 1:
        log.warning(f"{data} names several sites. Here all its images are one site.")
    counts = class_counts(found.images, len(found.classes) or 2)
    nouns = "slides" if found.bags else "images"
    held = f"{counts[-1]:,} {nouns} with cancer and {counts[0]:,} without"
    if found.classes:
        held = listed(
            f"{n:,} {nouns} of {name}" for n, name in zip(counts, found.classes, strict=False)
        )
    return f"Data: {held}{f', with {found.bags}' if found.bags else ''}."


def _check_policy(folder: Path, policy: SiteSettings) -> Iterator[str]:
    if roster := Keys(folder).roster:
        yield f"Roster: {counted(len(roster.keys), 'site')}, with fingerprint {roster.fingerprint}."
    elif policy.require_secure_aggregation or policy.fewest_sites:
        log.warning(
            f"Secure aggregation is required, so every study is refused until {folder} has a "
            "roster. Pin one with `oncofed federation trust`."
        )
    if policy.epsilon_cap:
        epsilon, delta = Ledger(folder).spent()
        yield (
            f"Ledger: ε = {epsilon:g} of {policy.epsilon_cap:g} and δ = {delta:g} of "
            f"{policy.delta_cap:g} are spent."
        )
    if policy.hold_studies:
        yield f"Studies: each is held until `oncofed federation review {folder}` approves it."
    if warning := identities.ending_soon(
        identities.kit_in(folder / "flare") / "startup/client.crt"
    ):
        log.warning(f"This site's {warning} Send the coordinator its request again.")


def _check_connection(kit: Path) -> list[str]:
    startup, now = kit / "startup", datetime.now(UTC)
    own = x509.load_pem_x509_certificate((startup / "client.crt").read_bytes())
    if not own.not_valid_before_utc <= now <= own.not_valid_after_utc:
        raise OncofedError(
            f"This site's certificate holds from {own.not_valid_before_utc:%Y-%m-%d %H:%M} to "
            f"{own.not_valid_after_utc:%Y-%m-%d} UTC, and this clock says {now:%Y-%m-%d %H:%M}. "
            "Set the clock, or ask the coordinator to approve the request again."
        )
    target = json.loads((startup / "fed_client.json").read_bytes())["servers"][0]["service"][
        "target"
    ]
    context = ssl.create_default_context(cafile=startup / "rootCA.pem")
    context.load_cert_chain(startup / "client.crt", startup / "client.key")
    context.check_hostname = False  # FLARE checks the server's identity itself, after this
    try:
        with closing(HTTPSConnection(target, timeout=10, context=context)) as connection:
            connection.request("HEAD", "/")
            theirs = parsedate_to_datetime(connection.getresponse().headers["Date"])
    except ssl.SSLCertVerificationError as error:
        raise OncofedError(
            f"The server at {target} is not of the federation that approved this site "
            f"({error.verify_message}). Ask the coordinator for a new approval; or, if a "
            "certificate has expired, to run `oncofed federation renew`."
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        raise UnreachableError(
            f"No connection to {target} ({getattr(error, 'strerror', None) or error}). Check that "
            "the coordinator is serving, and that the firewall lets this machine out to that port."
        ) from None
    if (skew := abs((datetime.now(UTC) - theirs).total_seconds())) > _MOST_SKEW:
        raise OncofedError(f"This clock is {skew:.0f} s from the coordinator's. Set both by NTP.")
    return [
        f"Connection: {target} answers, and both certificates are of this federation.",
        f"Clock: within {skew + 1:.0f} s of the coordinator's.",
    ]


def join(folder: Path, data: Path, settings: SiteSettings, kit: Path, report: Report) -> None:
    """Runs until it is stopped, through any number of studies."""
    name, mail = identities.name_of(folder), folder / "mail"
    with engine.only_one(folder, "join"):
        for line in (_check_data(data, settings), *_check_policy(folder, settings)):
            announce(line)
        shutil.rmtree(mail, ignore_errors=True)
        mail.mkdir(mode=0o700)
        agent = None
        while True:
            _wait_for_server(kit)
            with engine.running(kit, mail, name) as client:
                from oncofed.deploy.agent import Agent

                agent = agent or Agent(name, folder, data, settings, report)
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
                    f"The coordinator has removed {name}. To come back, request under a new name."
                )
            log.warning(
                f"FLARE's client stopped; {engine.log_of(mail)} says why. Starting it again."
            )
            time.sleep(3)


def _wait_for_server(kit: Path) -> None:
    has_warned = False
    while True:
        try:
            _check_connection(kit)
            return
        except UnreachableError as error:
            if not has_warned:
                log.warning(f"{error} Waiting for it.")
            has_warned = True
            time.sleep(1)
