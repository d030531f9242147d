"""Every message that passes between a coordinator and a site: safetensors, with a JSON header."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from importlib.metadata import version
from itertools import accumulate, pairwise
from typing import Annotated, Any

import safetensors.torch
from pydantic import Field, PositiveInt, TypeAdapter
from pydantic_core import to_jsonable_python
from torch import Tensor

from oncofed.algorithms.heads.contract import Heads
from oncofed.base.settings import Settings
from oncofed.base.tensor_file import as_chunks, digest_of_tensors
from oncofed.base.tensors import Tensors
from oncofed.data.records import Split
from oncofed.deploy.question import Question
from oncofed.deploy.scope import Scope
from oncofed.deploy.settings import SITE_SETTINGS
from oncofed.deploy.weight_bundles import BundleKind, Digest, WeightBundle
from oncofed.federation import queries
from oncofed.federation.failures import Code, Failure, RefusalError
from oncofed.federation.settings import Aim
from oncofed.federation.sparse import packed, unpacked
from oncofed.models.hub.blueprint import Blueprint
from oncofed.models.hub.names import shown
from oncofed.privacy.settings import SITE_NAME
from oncofed.study.schema import EXECUTION_SETTINGS, EXTENDING_SETTINGS, NEEDS_POOLING, Study

_VERSION = version("oncofed")
# Sites store digests of their queries, so these fields keep their first names in messages.
_SENT_AS = {"n_sharing_sites": "sharers", "shrinkage_axes": "shrinks"}
# A site chooses these itself, or never needs them. None that names a file is ever sent.
UNSENT = {"data", "weights", "custom_scenarios", *SITE_SETTINGS}
UNSENT |= EXECUTION_SETTINGS | EXTENDING_SETTINGS | NEEDS_POOLING
_BATCH = b"oncofed batch "  # which no safetensors file begins with
_LENGTHS = TypeAdapter(list[PositiveInt])
_Name = Annotated[str, Field(pattern=f"^{SITE_NAME}$")]


class RunHeader(Settings):
    """What every query of one run says of that run."""

    run: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,70}$")  # names a folder at the site
    study: dict[str, Any]
    method_code: str | None  # a digest, for a method that is not shipped
    blueprint: Blueprint | None = None  # of a published encoder, so that a site downloads nothing
    sites: tuple[_Name, ...] = ()  # that it began with
    rounds: int = Field(0, ge=0, le=10**5)  # under ε, whose budget is shared out between them
    aim: Aim | None = None
    budgeted: Scope = Scope()  # under ε: the analyses that the test's budget is shared out between
    model_of: str = Field("", max_length=200)  # in an evaluation: the study that made the model
    question: Question = Question()
    # The rest may change during a run, and so is not in its digest.
    scope: Scope = Scope()
    supersedes: str = ""  # the name of an earlier proposal for the same run folder
    keys: dict[_Name, Digest] = Field({})  # under masks: the sites' public keys, to be pinned
    left_out: tuple[tuple[Split, int], ...] = ()  # splits and labels that masks could not hide
    fit: str = Field("", pattern=r"^((seen-)?[1-9]\d{0,2})?$")  # a fold, or else the run's model

    @classmethod
    def of(
        cls, run: str, study: Study, blueprint: Blueprint | None = None, sites: Collection[str] = ()
    ) -> "RunHeader":
        shared = study.model_dump(mode="json", exclude=UNSENT) | {"model": shown(study.model)}
        return cls(
            run=run,
            study=shared,
            method_code=study.method.code,
            blueprint=blueprint,
            sites=tuple(sites),
            rounds=study.rounds if study.epsilon else 0,
            aim=study.aim,
            question=Question.of(study) if study.aim else Question(),
            budgeted=Scope.of(study).analyses if study.epsilon else Scope(),
            scope=Scope.of(study),
        )

    @property
    def without_fit(self) -> "RunHeader":
        """The part that all of a run's folds share."""
        return self.model_copy(update={"fit": "", "left_out": ()})

    @property
    def as_approved(self) -> "RunHeader":
        """The study that an officer reviews. The runs of several outcomes are approved as one.

        Each of those has that study's name, followed by its outcome's number.
        """
        if not self.study.get("label_columns"):
            return self
        names = {name: getattr(self, name).rpartition("-")[0] for name in ("run", "model_of")}
        question = self.question.model_copy(update={"label_column": None})
        return self.model_copy(update=names | {"question": question})

    @property
    def digest(self) -> str:
        """A digest without defaults, so that a run keeps it when a release adds a setting."""
        usual = {name: field.default for name, field in Study.model_fields.items()}
        chosen = {
            name: value
            for name, value in self.study.items()
            if name not in usual or value != to_jsonable_python(usual[name], fallback=repr)
        }
        changing = {"scope", "supersedes", "keys", "left_out", "fit"}
        whole = self.model_dump(mode="json", exclude=changing, exclude_defaults=True)
        written = json.dumps(whole | {"study": chosen}, sort_keys=True)
        return hashlib.sha256(written.encode()).hexdigest()


class SignedKey(Settings):
    key: Digest
    signature: str = Field(pattern=r"^[0-9a-f]{128}$")


class Attempt(Settings):
    """One try at a masked sum."""

    number: int = Field(ge=1, lt=2**53)  # which grows through the run
    keys: dict[_Name, SignedKey]  # of the sites that are to be in it


@dataclass(frozen=True)
class QueryMessage:
    """A query as it travels: with its run's header, its weight bundles, and any masked attempt."""

    header: RunHeader
    query: queries.Query  # whose weights lack those of the bundles
    bundles: Mapping[BundleKind, WeightBundle] = field(default_factory=dict)
    attempt: Attempt | None = None


def digest_of(query: queries.Query, leaving_out: Collection[str] = ()) -> str:
    """Returns a digest of the query. leaving_out: the names of weights to ignore."""
    if isinstance(query, queries.WithWeights):
        query = replace(query, weights=query.weights.without(leaving_out))
    tensors, plain = _parts_of(query)
    written = json.dumps([type(query).__name__, plain, digest_of_tensors(tensors)], sort_keys=True)
    return hashlib.sha256(written.encode()).hexdigest()


def _parts_of(query: queries.Query) -> tuple[Tensors, dict[str, Any]]:
    tensors, plain = Tensors(), {}
    for member in fields(query):
        name, value = _SENT_AS.get(member.name, member.name), getattr(query, member.name)
        if member.kw_only and value == member.default:  # so that a new field changes no digest
            continue
        if isinstance(value, Tensor):
            tensors |= {name: value}
        elif isinstance(value, Tensors):
            tensors |= Tensors.join(**{name: value})
        elif isinstance(value, Heads):
            tensors |= Tensors.join(**{name: Tensors(vars(value))})
        else:
            plain[name] = to_jsonable_python(value)
    return tensors, plain


def encode_query(message: QueryMessage) -> bytes:
    tensors, plain = _parts_of(message.query)
    tensors |= Tensors.join(**{kind: bundle.tensors for kind, bundle in message.bundles.items()})
    written = {
        "heading": message.header.model_dump(),
        "kind": type(message.query).__name__,
        "plain": plain,
        "parcels": {kind: bundle.digest for kind, bundle in message.bundles.items()},
        "attempt": message.attempt and message.attempt.model_dump(),
    }
    return _encode(tensors, written)


def decode_query(encoded: bytes) -> QueryMessage:
    """Reads a message. Raises `RefusalError` for all but a well-formed query of this version."""
    try:
        tensors, written = _decode(encoded)
        if written["version"] != _VERSION:
            raise RefusalError(Code.VERSION)
        header = RunHeader(**written["heading"])
        (kind,) = (kind for kind in queries.QUERIES if kind.__name__ == written["kind"])
        if header.study.keys() & UNSENT or Study.model_fields.keys() - UNSENT - header.study.keys():
            raise RefusalError(Code.BAD_MESSAGE)

        def value_of(name: str, value_type: Any) -> Any:
            if value_type is Tensor:
                return tensors[name]
            if value_type in (Tensors, Heads):
                return tensors.part(name) if value_type is Tensors else Heads(**tensors.part(name))
            return TypeAdapter(value_type).validate_python(written["plain"][name])

        digests = TypeAdapter(dict[BundleKind, Digest]).validate_python(written["parcels"])
        bundles = {
            name: WeightBundle(digest, tensors.part(name)) for name, digest in digests.items()
        }
        sent = (f for f in fields(kind) if not f.kw_only or f.name in written["plain"])
        query = kind(**{f.name: value_of(_SENT_AS.get(f.name, f.name), f.type) for f in sent})
        attempt = None if written["attempt"] is None else Attempt(**written["attempt"])
        return QueryMessage(header, query, bundles, attempt)
    except RefusalError:
        raise
    except Exception as error:  # whatever a peer's bytes may cause
        raise RefusalError(Code.BAD_MESSAGE) from error


def encode_reply(reply: Tensors | Code) -> bytes:
    if isinstance(reply, Code):
        return _encode(Tensors(), {"code": reply})
    return _encode(packed(reply), {"code": None})


def decode_reply(encoded: bytes) -> Tensors | Failure:
    try:
        tensors, written = _decode(encoded)
        code = Code.VERSION if written["version"] != _VERSION else written["code"]
        return unpacked(tensors) if code is None else Failure.of(Code(code))
    except Exception:  # whatever a peer's bytes may cause
        return Failure("sent a reply that cannot be read")


def encode_batch(parts: Sequence[bytes]) -> bytes:
    """Joins several queries, or their replies, so that they cross the network at once."""
    return b"".join([_BATCH, json.dumps(list(map(len, parts))).encode(), b"\n", *parts])


def decode_batch(encoded: bytes) -> list[bytes] | None:
    """Returns the parts, or None for a message that is no batch."""
    if not encoded.startswith(_BATCH):
        return None
    try:
        start = encoded.index(b"\n", 0, 2**14) + 1
        ends = list(accumulate(_LENGTHS.validate_json(encoded[len(_BATCH) : start]), initial=start))
    except ValueError:
        return None
    return [encoded[begin:end] for begin, end in pairwise(ends)]


def _encode(tensors: Tensors, written: dict[str, Any]) -> bytes:
    text = json.dumps({"version": _VERSION, **written})
    return b"".join(as_chunks(tensors, {"heading": text}))


def _decode(encoded: bytes) -> tuple[Tensors, dict[str, Any]]:
    tensors = Tensors(safetensors.torch.load(encoded))
    index = json.loads(encoded[8 : 8 + int.from_bytes(encoded[:8], "little")])
    return tensors, json.loads(index["__metadata__"]["heading"])
