"""Certificates and startup kits, made by FLARE's own commands. No private key ever moves."""

import base64
import hashlib
import io
import json
import logging
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import close_to_other_users, read_text, write_bytes, write_json
from oncofed.base.progress import announce
from oncofed.deploy.flare import policy
from oncofed.deploy.flare.engine import only_one
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.settings import check_name
from oncofed.privacy.identity import Keys

PROJECT, ADMIN = "oncofed", "coordinator@oncofed.invalid"
SITE = "site.json"
_LIFE, _LIFE_OF_THE_ROOT, _NOTICE = timedelta(1095), timedelta(3650), timedelta(90)  # days


def create(home: CoordinatorFolder, host: str, port: int) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,62}[A-Za-z0-9])?", host):
        raise OncofedError(
            f'--host "{host}" is not a host name or an IPv4 address. Give the name by which sites '
            "reach this machine, without a port."
        )
    _make_private(home.path)
    profile = {"name": PROJECT, "scheme": "http", "connection_security": "mtls"}
    write_json(
        home.flare / "profile.yml", profile | {"server": {"host": host, "fed_learn_port": port}}
    )
    _flare(
        home.flare, "cert", "init", "--profile", home.flare / "profile.yml", "-o", home.flare / "ca"
    )
    roles = {"server": {"name": host, "type": "server"}}
    roles["admin"] = {"name": ADMIN, "type": "admin", "role": "lead"}
    for role, who in roles.items():
        _package(home.flare / role, _sign(home, _request(home.flare / role, who)))
    policy.of_server(kit_in(home.flare / "server"))
    home.update(host=host, port=port, sites={}, keys={}, removed=[])


def renew(home: CoordinatorFolder) -> tuple[datetime, bool]:
    """Makes the server's certificates anew, for the same keys.

    Returns when they end, and whether the root's had to be made anew for that.
    """
    _ = home.record  # which refuses another folder
    if has_new_root := _certificate(home.flare / "ca/rootCA.pem").not_valid_after_utc < (
        datetime.now(UTC) + _LIFE
    ):
        _renew_root(home.flare / "ca")
    for role in ("server", "admin"):
        _package(home.flare / role, _sign(home, _request_in(home.flare / role)))
    policy.of_server(kit := kit_in(home.flare / "server"))
    return _certificate(kit / "startup/server.crt").not_valid_after_utc, has_new_root


def _renew_root(authority: Path) -> None:
    """Renews the root with its key, name and number, so that all that it has signed still holds."""
    from nvflare.tool.cert.cert_commands import ROOTCA_FINGERPRINT_FIELD, cert_fingerprint_sha256

    old, now = _certificate(authority / "rootCA.pem"), datetime.now(UTC)
    key = load_pem_private_key((authority / "rootCA.key").read_bytes(), password=None)
    builder = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        old.public_key(),
        old.serial_number,
        old.not_valid_before_utc,
        now + _LIFE_OF_THE_ROOT,
        list(old.extensions),
    )
    new = builder.sign(key, SHA256())  # type: ignore[arg-type]
    # The root last, so that if this is cut short, the same command does it again.
    record = json.loads((authority / "ca.json").read_bytes())
    write_json(
        authority / "ca.json", record | {ROOTCA_FINGERPRINT_FIELD: cert_fingerprint_sha256(new)}
    )
    write_bytes(authority / "rootCA.pem", new.public_bytes(Encoding.PEM))


def ending_soon(certificate: Path) -> str | None:
    """Returns the end of a warning's sentence, if the certificate needs renewing."""
    end, now = _certificate(certificate).not_valid_after_utc, datetime.now(UTC)
    if end > now + _NOTICE:
        return None
    return f"certificate {'ends' if end > now else 'ended'} on {end:%Y-%m-%d}."


def _certificate(path: Path) -> x509.Certificate:
    return x509.load_pem_x509_certificate(path.read_bytes())


def request(folder: Path, name: str) -> Path:
    """Makes the site's keys in `folder`, and returns the file to send to the coordinator.

    A site's folder can take a new name, so that its ledger and its policy stay with its patients.
    """
    check_name(name)
    if not (folder / SITE).is_file():
        _make_private(folder)
    elif name_of(folder) != name:
        _set_aside(folder, name)
    if any(folder.glob("flare/request/*.request.zip")):  # to renew, with the same key
        made = _request_in(folder / "flare")
    else:
        made = _request(folder / "flare", {"name": name, "type": "client"})
    if not (folder / SITE).is_file():
        formats.SITE_IDENTITY.write(folder / SITE, {"name": name})
    return _write_envelope(
        folder / f"{name}.request", "request", name, made, Keys(folder).public_key
    )


def _set_aside(folder: Path, new_name: str) -> None:
    """Keeps the certificate of the site's present name, and brings back any of its new name."""
    old, new = (folder / "former-names" / name for name in (name_of(folder), new_name))
    with only_one(folder, "join"):
        old.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in ("flare", SITE):
            (folder / part).rename(old / part)
            if (new / part).exists():
                (new / part).rename(folder / part)
        (folder / "flare").mkdir(mode=0o700, exist_ok=True)
    announce(
        f'{folder} was the site "{old.name}", and is now "{new_name}". It keeps its ledger and its '
        f"policy. To undo that, request again with --name {old.name}."
    )


def code_of(request: Path) -> str:
    """Returns a digest of a request, for the site and the coordinator to compare."""
    envelope, content = _read_envelope(request, "request")
    return hashlib.sha256(content + (envelope["key"] or "").encode()).digest()[:16].hex("-", 2)


def approve(home: CoordinatorFolder, request: Path) -> tuple[str, Path]:
    """Signs a request, and returns the site's name and the file to send back to it."""
    _ = home.record  # which refuses another folder
    with home.lock:
        return _approve(home, request)


def _approve(home: CoordinatorFolder, request: Path) -> tuple[str, Path]:
    record, (envelope, content) = home.record, _read_envelope(request, "request")
    name, digest = check_name(envelope["name"]), hashlib.sha256(content).hexdigest()
    taken = {site.lower(): known for site, known in record["sites"].items()}
    if (
        name in record["removed"]
        or taken.get(name.lower(), digest) != digest
        or name == record["host"]
    ):
        raise OncofedError(
            f'The name "{name}" is taken: a certificate for it exists, and cannot be revoked. '
            "Ask the site for a new request under another --name."
        )
    keys = {name: envelope["key"]} if envelope["key"] else {}
    if any(record["keys"].get(name, key) != key for key in keys.values()):
        raise OncofedError(
            f'{request} has another signing key than "{name}" had, which the other sites have '
            "pinned. Ask the site to restore its keys/ folder, or to request under a new --name."
        )
    signed = _sign(home, content, as_site=name)
    home.update(sites=record["sites"] | {name: digest}, keys=record["keys"] | keys)
    return name, _write_envelope(
        home.path / "approvals" / f"{name}.approval", "approval", name, signed
    )


def accept(folder: Path, approval: Path | None) -> Path:
    """Returns the site's kit, which is made from the approval the first time."""
    name = name_of(folder)
    if approval is None and not any((folder / "flare").glob("kit/*/*/*/startup")):
        approval = folder / f"{name}.approval"
        if not approval.is_file():
            raise OncofedError(
                f"{folder} has no approval yet. Send {name}.request to the coordinator, and give "
                "the file that comes back as --approval."
            )
    if approval:
        envelope, content = _read_envelope(approval, "approval")
        if envelope["name"] != name:
            raise OncofedError(f'{approval} is not for "{name}". Ask the coordinator for yours.')
        digest = hashlib.sha256(content).hexdigest()
        if (record := formats.SITE_IDENTITY.read(folder / SITE)).get("approval") != digest:
            _package(folder / "flare", content)
            formats.SITE_IDENTITY.write(
                folder / SITE, record | {"approval": digest, "versions": envelope["versions"]}
            )
    policy.of_site(kit := kit_in(folder / "flare"))
    return kit


def name_of(folder: Path) -> str:
    if not (folder / SITE).is_file():
        raise OncofedError(
            f"{folder} is not a site's folder. Check the path, or make one with "
            "`oncofed federation request`."
        )
    return formats.SITE_IDENTITY.read(folder / SITE)["name"]


def kit_in(folder: Path) -> Path:
    if not (startups := sorted(folder.glob("kit/*/*/*/startup"))):
        raise OncofedError(f"{folder} has lost its startup kit. Restore the folder.")
    return startups[-1].parent


def fingerprint(kit: Path) -> str:
    """Returns a digest of the federation's root certificate, for two people to compare."""
    return _certificate(kit / "startup/rootCA.pem").fingerprint(SHA256())[:16].hex("-", 2)


def _make_private(folder: Path) -> None:
    if folder.is_file() or any((folder / name).exists() for name in ("flare", SITE)):
        raise OncofedError(
            f"{folder} already exists, and its keys would be lost. Name a new folder."
        )
    (folder / "flare").mkdir(mode=0o700, parents=True)
    close_to_other_users(folder)


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("oncofed", "nvflare")}


def _write_envelope(
    path: Path, kind: str, name: str, content: bytes, key: str | None = None
) -> Path:
    """Writes a request or an approval as text, which mail filters let through."""
    envelope = {
        "kind": kind,
        "name": name,
        "versions": versions(),
        "key": key,
    }
    formats.ENVELOPE.write(path, envelope | {"content": base64.b64encode(content).decode()})
    return path


def _read_envelope(path: Path, kind: str) -> tuple[dict[str, Any], bytes]:
    try:
        envelope = formats.ENVELOPE.upgraded(json.loads(read_text(path, most_bytes=2**20)), path)
        content, made_with = base64.b64decode(envelope["content"]), dict(envelope["versions"])
        if envelope["kind"] != kind or not isinstance(envelope["name"], str):
            raise ValueError
        if envelope["key"] is not None and not re.fullmatch("[0-9a-f]{64}", envelope["key"]):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise OncofedError(
            f"{path} is not a valid {kind}. Give the file NAME.{kind}, unchanged."
        ) from None
    check_versions(path, made_with)
    return envelope, content


def check_versions(path: Path, made_with: Mapping[str, str]) -> None:
    for name, installed in versions().items():
        if made_with.get(name) != installed:
            raise OncofedError(
                f"{path} was made with {name} {made_with.get(name)!a:.40}, and this machine has "
                f"{installed}. Install the same version on both."
            )


def _request(folder: Path, who: dict[str, str]) -> bytes:
    write_json(folder / "who.yml", {"name": PROJECT, "participants": [who | {"org": PROJECT}]})
    _flare(folder, "cert", "request", "-p", folder / "who.yml", "--out", folder / "request")
    return _request_in(folder)


def _request_in(folder: Path) -> bytes:
    return next((folder / "request").glob("*.request.zip")).read_bytes()


def _sign(home: CoordinatorFolder, request: bytes, as_site: str | None = None) -> bytes:
    with tempfile.TemporaryDirectory(dir=home.flare) as work:
        unsigned, signed = Path(work, "asked.request.zip"), Path(work, "given.signed.zip")
        write_bytes(unsigned, request, durable=False)
        authority = "-c", home.flare / "ca", "--profile", home.flare / "profile.yml"
        _flare(home.flare, "cert", "approve", unsigned, *authority, "--out", signed)
        if as_site and _identities_in(signed) != [(as_site, "client")]:
            raise OncofedError(
                f'That request asks for another identity than the site "{as_site}". '
                "Do not approve it."
            )
        return signed.read_bytes()


def _identities_in(signed: Path) -> list[tuple[str, str]]:
    """Returns whom a certificate is for.

    A request could ask for an administrator's, or another site's.
    """
    with zipfile.ZipFile(signed) as archive:
        identity = json.loads(archive.read("signed.json"))
    return [(identity["name"], identity["cert_type"])]


def _package(folder: Path, signed: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as work:
        write_bytes(path := Path(work, "given.signed.zip"), signed)
        _flare(
            folder, "package", path, "--request-dir", folder / "request", "-w", Path(work, "kit")
        )
        shutil.rmtree(folder / "kit", ignore_errors=True)
        Path(work, "kit").rename(folder / "kit")


def _flare(folder: Path, *arguments: object) -> None:
    """Runs one of FLARE's commands in this process, which saves seconds each time."""
    from nvflare.cli import main

    output = io.StringIO()
    with _as_a_command(folder, arguments), redirect_stdout(output), redirect_stderr(output):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                cause = " ".join(output.getvalue().split())[-300:]
                raise OncofedError(f"FLARE refused that: {cause} Ask for the file again.") from None


@contextmanager
def _as_a_command(home: Path, arguments: Iterable[object]) -> Iterator[None]:
    """Sets `sys.argv` and HOME for FLARE, and then restores them and the log handlers."""
    root = logging.getLogger()
    argv, handlers, environment = sys.argv, list(root.handlers), dict(os.environ)
    sys.argv, os.environ["HOME"] = ["nvflare", *map(str, arguments)], str(home)
    try:
        yield
    finally:
        sys.argv, root.handlers = argv, handlers
        os.environ.clear()
        os.environ.update(environment)
