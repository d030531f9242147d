"""What a site checks before it joins: its data, policy, version, connection and clock."""

import json
import shlex
import ssl
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from cryptography import x509

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.wording import counted, listed
from oncofed.data.account import survey_warnings
from oncofed.data.groups import class_counts
from oncofed.data.images.cache import Cache
from oncofed.data.settings import ALL_CLASSES
from oncofed.data.survey import Survey, survey
from oncofed.deploy.flare import identities
from oncofed.deploy.guards.holdings import Holdings, note_holdings
from oncofed.deploy.settings import (
    Policy,
    SiteSettings,
    check_has_patients,
    check_is_embedded,
    check_methods_and_encoders,
    images_without_patient,
)
from oncofed.privacy.identity import Keys
from oncofed.privacy.ledger import Ledger

_MOST_SKEW = 120  # seconds between the two clocks


class UnreachableError(OncofedError):
    """The server may yet come up."""


def check(folder: Path, data: Path, settings: SiteSettings, kit: Path) -> Iterator[str]:
    """Yields a line for each check that passes, and raises at the first that fails."""
    yield check_data(folder, data, settings)
    yield from check_policy(folder, settings)
    approved, installed = (
        formats.SITE_IDENTITY.read(folder / identities.SITE)["versions"],
        identities.versions(),
    )
    if approved != installed:
        log.warning(
            f"The coordinator had {approved} when it approved this site, and this machine now has "
            f"{installed}. Make sure that it has changed too, or each query will be refused."
        )
    agreement = ", as the coordinator had at approval" if approved == installed else ""
    yield f"Version: oncofed {installed['oncofed']} and FLARE {installed['nvflare']}{agreement}."
    yield (
        f"Fingerprint: {identities.fingerprint(kit)}. If you joined without an invitation, compare "
        "it with the coordinator's."
    )
    yield from check_connection(kit)


def check_data(folder: Path, data: Path, settings: SiteSettings) -> str:
    check_methods_and_encoders(settings)
    if settings.device not in ("auto", "cpu"):
        from oncofed.training.hardware import choose_device

        choose_device(settings.device)
    surveyed = survey(
        [data], settings, Cache(), [], settings.reading_threads, strict=True, may_lack_classes=True
    )
    check_is_embedded(surveyed, settings)
    check_has_patients(surveyed, settings)
    warnings = list(_unsuited_to_private_studies(surveyed, settings))
    warnings += survey_warnings(surveyed.as_one_site())
    if len({image.site for image in surveyed.images}) > 1:
        warnings.append(f"{data} names several sites. Here all its images are one site.")
    for warning in warnings:
        log.warning(warning)
    left_out = {*Policy.model_fields, "allow_method"}
    holdings = Holdings(
        has_slides=bool(surveyed.bags),
        data=str(data),
        settings=settings.model_dump(mode="json", exclude=left_out, exclude_defaults=True),
        contents=_contents(surveyed),
        warnings=warnings,
    )
    note_holdings(folder, holdings)
    return f"Data: {holdings.contents}."


def _contents(surveyed: Survey) -> str:
    counts = class_counts(surveyed.images, len(surveyed.classes) or 2)
    nouns = "slides" if surveyed.bags else "images"
    contents = f"{counts[-1]:,} {nouns} with {surveyed.label_names[-1]} and {counts[0]:,} without"
    if surveyed.classes:
        contents = listed(
            f"{n:,} {nouns} of {name}" for n, name in zip(counts, surveyed.classes, strict=False)
        )
    return contents + (f", with {surveyed.bags}" if surveyed.bags else "")


def _unsuited_to_private_studies(surveyed: Survey, settings: SiteSettings) -> Iterator[str]:
    """Yields warnings, and refuses data with which the site could take part in no study."""
    if settings.classes == ALL_CLASSES:
        problem = (
            "--classes all will not do for a private study, where a refusal would show that some "
            "patient has another class. List the study's classes, such as --classes "
            f"{shlex.quote(','.join(surveyed.classes))}."
        )
        if not settings.allow_exact:
            raise OncofedError(problem)
        yield problem
    if unknown := images_without_patient(surveyed):
        yield (
            f"No patient ID is known for {counted(unknown, 'image')}. A private study protects "
            "each such image, but not a patient who has several. Give a table with a patient "
            "column."
        )


def check_policy(folder: Path, policy: SiteSettings) -> Iterator[str]:
    exact = "are considered too" if policy.allow_exact else "are refused"
    holding = f"each is held until `oncofed federation review {folder}` approves it"
    yield f"Studies: {holding if policy.hold_studies else 'none is held'}; exact ones {exact}."
    if (roster := Keys(folder).confirmed).keys:
        yield f"Roster: {counted(len(roster.keys), 'site')}, with fingerprint {roster.fingerprint}."
    if policy.epsilon_cap:
        epsilon, delta = Ledger(folder).spent()
        yield (
            f"Ledger: ε = {epsilon:g} of {policy.epsilon_cap:g} and δ = {delta:g} of "
            f"{policy.delta_cap:g} are spent."
        )
    if warning := identities.ending_soon(
        identities.kit_in(folder / "flare") / "startup/client.crt"
    ):
        log.warning(f"This site's {warning} Send the coordinator its request again.")


def check_connection(kit: Path) -> list[str]:
    startup, now = kit / "startup", datetime.now(UTC)
    cert = x509.load_pem_x509_certificate((startup / "client.crt").read_bytes())
    if not cert.not_valid_before_utc <= now <= cert.not_valid_after_utc:
        raise OncofedError(
            f"This site's certificate holds from {cert.not_valid_before_utc:%Y-%m-%d %H:%M} to "
            f"{cert.not_valid_after_utc:%Y-%m-%d} UTC, and this clock says {now:%Y-%m-%d %H:%M}. "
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
            server_time = parsedate_to_datetime(connection.getresponse().headers["Date"])
    except ssl.SSLCertVerificationError as error:
        raise OncofedError(
            f"The server at {target} is not of the federation that approved this site "
            f"({error.verify_message}). If a firewall inspects TLS, exempt this link. Otherwise "
            "ask the coordinator for a new approval; or, if a certificate has expired, to run "
            "`oncofed federation renew`."
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        raise UnreachableError(
            f"No connection to {target} ({getattr(error, 'strerror', None) or error}). Check that "
            "the coordinator is serving, and that the firewall lets this machine out to that port."
        ) from None
    if (skew := abs((datetime.now(UTC) - server_time).total_seconds())) > _MOST_SKEW:
        raise OncofedError(f"This clock is {skew:.0f} s from the coordinator's. Set both by NTP.")
    return [
        f"Connection: {target} answers, and both certificates are of this federation.",
        f"Clock: within {skew + 1:.0f} s of the coordinator's.",
    ]
