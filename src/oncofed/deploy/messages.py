"""Every message that passes between a coordinator and a site: safetensors, with a JSON heading."""

import json
from dataclasses import dataclass, fields
from importlib.metadata import version
from typing import Any, get_args

import safetensors.torch
from pydantic import Field
from torch import Tensor

from oncofed.algorithms.ridge import Heads
from oncofed.data.settings import SourceSettings
from oncofed.federation import tasks
from oncofed.metrics.decision import Decision
from oncofed.settings import Settings
from oncofed.study import EXECUTING, EXTENDING, NEEDS_POOLING, Study
from oncofed.tensor_file import as_chunks
from oncofed.tensors import Tensors

_VERSION = version("oncofed")
# All that a site ever says of a failure is one of these codes.
ADVICE = {
    "version": "runs another version of oncofed. Install the same one on both machines",
    "bad-message": "refused the message as malformed, or as asking for what a study may not",
    "data": "cannot use its data. Its engineer finds the reason in the site's own log",
    "data-changed": "has changed its data or its minimum since this run began. Put them back, "
    "or train into a new --out",
    "state-lost": "has lost what it stored of this run. Restore its folder, or use a new --out",
    "out-of-memory": "ran out of memory. Lower --batch-size or --image-size, with a new --out",
    "not-finite": "got outputs that are not finite. Lower --lr, with a new --out",
    "disk": "cannot write to its disk. Its engineer must make room",
    "failed": "failed. Its engineer finds the reason in the site's own log",
}
# A site chooses these itself, or never needs them. None that names a file is ever sent.
UNSENT = {"data", "weights", "custom_scenarios", *SourceSettings.model_fields}
UNSENT |= EXECUTING | EXTENDING | NEEDS_POOLING


class RefusalError(Exception):
    """Its one argument is a code of `ADVICE`."""


@dataclass(frozen=True)
class Enrol:
    """Reply: `conduct.ENROLMENT`."""

    ahead: Tensor  # the remainders of the split, from the sites before


@dataclass(frozen=True)
class Test:
    """Reply: `metrics.sums.add_up` of the test images."""

    weights: Tensors
    accepted: tasks.Accepted
    decision: Decision
    edges: Tensor


@dataclass(frozen=True)
class Deliver:
    """The final model, for the site to keep and to report on. The reply is empty."""

    weights: Tensors
    accepted: tasks.Accepted
    metadata: dict[str, Any]


Task = tasks.Task | Enrol | Test | Deliver
_KINDS = {kind.__name__: kind for kind in get_args(Task)}


class Heading(Settings):
    run: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,70}$")  # names a folder at the site
    study: dict[str, Any]
    kind: str
    plain: dict[str, Any]  # the task's fields that are not tensors


def shared_settings(study: Study) -> dict[str, Any]:
    return study.model_dump(mode="json", exclude=UNSENT)


def encode_task(task: Task, run: str, study: Study) -> bytes:
    tensors, plain = Tensors(), {}
    for name, value in vars(task).items():
        if isinstance(value, Tensor):
            tensors |= {name: value}
        elif isinstance(value, Tensors | Heads):
            tensors |= Tensors.join(
                **{name: value if isinstance(value, Tensors) else Tensors(vars(value))}
            )
        else:
            plain[name] = vars(value) if isinstance(value, Decision) else value
    heading = Heading(run=run, study=shared_settings(study), kind=type(task).__name__, plain=plain)
    return _encode(tensors, heading.model_dump())


def decode_task(message: bytes) -> tuple[Task, Heading]:
    try:
        tensors, written = _decode(message)
        if written.pop("version") != _VERSION:
            raise RefusalError("version")
        heading = Heading(**written)
        if heading.study.keys() != Study.model_fields.keys() - UNSENT:
            raise RefusalError("bad-message")
        kind, plain = _KINDS[heading.kind], heading.plain
        readers: dict[Any, Any] = {
            Tensor: tensors.__getitem__,
            Tensors: tensors.part,
            Heads: lambda name: Heads(**tensors.part(name)),
            Decision: lambda name: Decision(**{k: float(v) for k, v in plain[name].items()}),
            int: lambda name: int(plain[name]),
            tasks.Accepted: lambda name: {site: int(n) for site, n in plain[name].items()},
        }
        return kind(
            *(readers.get(f.type, plain.__getitem__)(f.name) for f in fields(kind))
        ), heading
    except RefusalError:
        raise
    except Exception as error:  # whatever a peer's bytes may cause
        raise RefusalError("bad-message") from error


def encode_reply(tensors: Tensors, code: str | None = None) -> bytes:
    return _encode(tensors, {"code": code})


def decode_reply(message: bytes) -> Tensors | tasks.Failure:
    try:
        tensors, heading = _decode(message)
        code = "version" if heading["version"] != _VERSION else heading["code"]
        return tensors if code is None else tasks.Failure(ADVICE[code])
    except Exception:
        return tasks.Failure("sent a reply that cannot be read")


def _encode(tensors: Tensors, heading: dict[str, Any]) -> bytes:
    text = json.dumps({"version": _VERSION, **heading})
    return b"".join(as_chunks(tensors, {"heading": text}))


def _decode(message: bytes) -> tuple[Tensors, dict[str, Any]]:
    tensors = Tensors(safetensors.torch.load(message))
    index = json.loads(message[8 : 8 + int.from_bytes(message[:8], "little")])
    return tensors, json.loads(index["__metadata__"]["heading"])
