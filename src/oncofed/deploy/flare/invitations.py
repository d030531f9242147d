"""Joining in one step a side. An invitation lets one site send its request to the running server.

The site still makes its own private key. The invitation holds the federation's root certificate,
by which the site knows the server; a short-lived pass, without which the server's TLS lets nobody
in; and a secret token, which the server takes for one request only.
"""

import hashlib
import hmac
import json
import secrets
import ssl
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import AwareDatetime, Field

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import read_text, write_bytes, write_text
from oncofed.base.formats import Record
from oncofed.base.progress import announce
from oncofed.base.wording import printable
from oncofed.deploy.flare import identities
from oncofed.deploy.flare.door import ANSWER, GUEST, KNOCK, ROUTE, inbox_of
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.settings import check_name
from oncofed.privacy.settings import SITE_NAME

_PEM = serialization.Encoding.PEM
_CLOCKS_APART = timedelta(hours=1)
_ASK_AGAIN = "Ask the coordinator for a new one."


class Invitation(Record):
    name: str = Field(pattern=f"^{SITE_NAME}$")
    host: str
    port: int = Field(ge=1, le=65535)
    expires: AwareDatetime
    versions: dict[str, str]
    token: str
    root: str  # as PEM, as is the pass: a certificate with its key
    guest_pass: str


def invite(home: CoordinatorFolder, name: str, days: float) -> tuple[Path, datetime]:
    """Writes an invitation in the place of any earlier one. Returns it, and when it expires."""
    record, expires = home.record, datetime.now(UTC) + timedelta(days)
    if check_name(name).lower() in map(str.lower, [*record["sites"], record["host"]]):
        raise OncofedError(
            f'The name "{name}" is taken: a certificate for it exists, and cannot be revoked. '
            "Invite the site under another name."
        )
    invitation = Invitation(
        name=name,
        host=record["host"],
        port=record["port"],
        expires=expires,
        versions=identities.versions(),
        token=secrets.token_urlsafe(32),
        root=(home.flare / "ca/rootCA.pem").read_text("ascii"),
        guest_pass=_guest_pass(home.flare / "ca", expires),
    )
    (folder := home.path / "invitations").mkdir(mode=0o700, exist_ok=True)
    terms = {"token": _digest(invitation.token), "expires": expires.timestamp(), "request": None}
    formats.INVITED.write(folder / f"{name}.json", terms)
    formats.INVITATION.write(
        path := folder / f"{name}.invitation", invitation.model_dump(mode="json")
    )
    path.chmod(0o600)
    return path, expires


def invited(home: CoordinatorFolder) -> dict[str, float]:
    """Returns the sites that have yet to use their invitation, and when each expires."""
    paths = sorted(home.path.glob("invitations/*.json"))
    return {
        p.stem: formats.INVITED.read(p)["expires"]
        for p in paths
        if p.stem not in home.record["sites"]
    }


def answer_knocks(home: CoordinatorFolder) -> None:
    """Approves the requests that have come to the server with a valid invitation."""
    for knock in inbox_of(home.mail).glob(f"*{KNOCK}"):
        try:
            answer = {"approval": _approval_for(home, knock)}
        except OncofedError as error:  # whose paths are this machine's own
            answer = {"refusal": str(error).replace(str(knock), "The request")}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            answer = {"refusal": "The request could not be read."}
        knock.unlink(missing_ok=True)
        write_bytes(knock.with_suffix(ANSWER), json.dumps(answer).encode(), durable=False)


def _approval_for(home: CoordinatorFolder, knock: Path) -> str:
    sent = json.loads(knock.read_bytes())
    name = check_name(json.loads(sent["request"])["name"])
    path = home.path / "invitations" / f"{name}.json"
    terms: formats.Stored = formats.INVITED.read(path) if path.exists() else {"token": ""}
    if not hmac.compare_digest(terms["token"], _digest(sent["token"])):
        raise OncofedError(f"It is not the latest invitation for that name. {_ASK_AGAIN}")
    if terms["expires"] < datetime.now(UTC).timestamp():
        raise OncofedError(f"It has expired. {_ASK_AGAIN}")
    write_text(knock, sent["request"])
    # The same request may come again, since its answer may have been lost on the way.
    if terms["request"] not in (None, code := identities.code_of(knock)):
        raise OncofedError(
            "It has been used already. If that was not you, tell the coordinator to remove "
            f"{name} at once."
        )
    approval = identities.approve(home, knock)[1].read_text("utf-8")
    formats.INVITED.write(path, terms | {"request": code})
    path.with_suffix(".invitation").unlink(missing_ok=True)
    announce(f"{name} has used its invitation, and is a member.")
    return approval


def accept(folder: Path, path: Path) -> Path | None:
    """Enrols the site in this folder. Returns its approval, or None if it is a member already."""
    is_a_member = any(folder.glob("flare/kit/*/*/*/startup"))
    if is_a_member and not path.exists() and path.stem == identities.name_of(folder):
        return None  # the same command again, after the used invitation was deleted
    invitation = _read(path)
    if is_a_member:
        root = (identities.kit_in(folder / "flare") / "startup/rootCA.pem").read_text("ascii")
        if _key_of(root) != _key_of(invitation.root):
            raise OncofedError(
                f"{folder} belongs to another federation than {path}. Name a new folder."
            )
        if identities.name_of(folder) == invitation.name:
            return None
    identities.check_versions(path, invitation.versions)
    if invitation.expires < datetime.now(UTC):
        raise OncofedError(
            f"{path} expired at {invitation.expires:%Y-%m-%d %H:%M} UTC. {_ASK_AGAIN}"
        )
    answer = _knock(invitation, identities.request(folder, invitation.name), folder)
    if "approval" not in answer:
        raise OncofedError(f"The coordinator refused {path}. {printable(answer['refusal'][:500])}")
    write_text(approval := folder / f"{invitation.name}.approval", answer["approval"])
    announce(f"This site is now the member {invitation.name}. The invitation is used up.")
    return approval


def _read(path: Path) -> Invitation:
    try:
        stored = formats.INVITATION.upgraded(json.loads(read_text(path, most_bytes=2**16)), path)
        invitation = Invitation(**{k: v for k, v in stored.items() if k != "format_version"})
        _key_of(invitation.root), _key_of(invitation.guest_pass)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise OncofedError(
            f"{path} is not a valid invitation. Give the file NAME.invitation, unchanged."
        ) from None
    return invitation


def _knock(invitation: Invitation, request: Path, folder: Path) -> dict[str, str]:
    """Sends the request to the server, and returns its answer."""
    host, port = invitation.host, invitation.port
    body = json.dumps({"token": invitation.token, "request": request.read_text("utf-8")})
    try:
        context = ssl.create_default_context(cadata=invitation.root)
        context.check_hostname = False  # FLARE's certificates name their holder as the subject
        with tempfile.TemporaryDirectory(dir=folder) as private:
            write_text(guest := Path(private, "guest.pem"), invitation.guest_pass)
            context.load_cert_chain(guest)
        with closing(HTTPSConnection(host, port, timeout=120, context=context)) as connection:
            connection.connect()
            server = x509.load_der_x509_certificate(connection.sock.getpeercert(True) or b"")
            if server.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value != host:
                raise ValueError("another member of the federation answers there")
            connection.request("POST", ROUTE, body)
            answer = json.loads(connection.getresponse().read(2**20))
        (kind,) = answer.keys() & {"approval", "refusal"}
        return {kind: str(answer[kind])}
    except (OSError, HTTPException, ValueError, AttributeError) as error:
        raise OncofedError(
            f"The invitation could not be handed in at {host}:{port} "
            f"({getattr(error, 'strerror', None) or error}). Check that the coordinator is "
            "serving, and that the firewall lets this machine out to that port."
        ) from None


def _guest_pass(authority: Path, expires: datetime) -> str:
    """Returns a new key and a certificate, which open the server's TLS and give no right."""
    root = x509.load_pem_x509_certificate((authority / "rootCA.pem").read_bytes())
    signer = serialization.load_pem_private_key((authority / "rootCA.key").read_bytes(), None)
    key = ec.generate_private_key(ec.SECP256R1())
    builder = x509.CertificateBuilder(
        root.subject,
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, GUEST)]),
        key.public_key(),
        x509.random_serial_number(),
        datetime.now(UTC) - _CLOCKS_APART,
        expires,
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
    builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), False)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(root.public_key())  # type: ignore[arg-type]
    certificate = builder.add_extension(issuer, False).sign(signer, SHA256())  # type: ignore[arg-type]
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate.public_bytes(_PEM) + private).decode("ascii")


def _key_of(certificate: str) -> object:
    return x509.load_pem_x509_certificate(certificate.encode("ascii")).public_key()


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
