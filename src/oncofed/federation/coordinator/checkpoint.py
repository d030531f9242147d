"""The coordinator's whole state, and the one file that holds it between rounds."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from oncofed.base import formats
from oncofed.base.errors import DamagedError, OncofedError
from oncofed.base.formats import Stored
from oncofed.base.tensor_file import digest_of_tensors, read_tensors, write_tensors
from oncofed.base.tensors import Tensors
from oncofed.federation.coordinator.history import RoundRecord
from oncofed.federation.queries import Accepted
from oncofed.metrics.decision import Decision

DAMAGED = "The run's checkpoint is damaged. Delete its checkpoint folder to train from the start."
_FROZEN = "frozen.safetensors"


@dataclass(frozen=True)
class Snapshot:
    """The global model after one round."""

    round: int
    weights: Tensors
    accepted: Accepted = field(default_factory=dict)
    decision: Decision = field(default_factory=Decision)
    selection_score: float | None = None  # on validation; None where it cannot be judged


@dataclass(frozen=True)
class State:
    """All that the coordinator needs in order to go on after a round."""

    last: Snapshot
    best: Snapshot
    memory: Tensors  # the method's
    history: list[RoundRecord]
    warnings: list[str]
    residual: Tensors = field(default_factory=Tensors)  # lost in quantising the model's steps

    def kept(self, keep: str) -> Snapshot:
        """Returns the round that becomes the model, by the setting `keep`."""
        return self.best if keep == "best" else self.last


def save_state(
    path: Path, state: State, frozen: Collection[str] = (), published: Tensors | None = None
) -> None:
    """Writes the checkpoint.

    frozen: tensors that never change, and so are written only once.
    published: weights that `load_state` will be given again, and so need not be written at all.
    """

    def stored(model: Snapshot) -> Stored:
        return {
            "round": model.round,
            "accepted": model.accepted,
            "decision": {
                name: value for name, value in vars(model.decision).items() if value != ()
            },
            "merit": model.selection_score,
        }

    if frozen and not (path.exists() and path.with_name(_FROZEN).exists()):
        _write_frozen(path.with_name(_FROZEN), state.last.weights.only(frozen), published or {})
    values = {
        "frozen": bool(frozen),
        "last": stored(state.last),
        "best": stored(state.best),
        "history": [record.stored() for record in state.history],
        "warnings": state.warnings,
    }
    best = Tensors() if state.best.round == state.last.round else state.best.weights
    tensors = Tensors.join(
        last=state.last.weights.without(frozen),
        # In a run that an earlier release began, other layers may have been frozen.
        best=best.without(name for name in frozen if best.get(name) is state.last.weights[name]),
        memory=state.memory,
        lost=state.residual,
    )
    write_tensors(path, tensors, {"state": json.dumps(formats.CHECKPOINT.stamped(values))})


def load_state(path: Path, published: Tensors | None = None) -> State:
    tensors, metadata = read_tensors(path, DAMAGED)

    def snapshot(stored: Stored, weights: Tensors) -> Snapshot:
        of_cancer = (stored["decision"][key] for key in ("scale", "shift", "threshold"))
        of_classes = (tuple(stored["decision"].get(key, ())) for key in ("shifts", "thresholds"))
        decision = Decision(*of_cancer, *of_classes)
        return Snapshot(stored["round"], weights, stored["accepted"], decision, stored["merit"])

    try:
        values = formats.CHECKPOINT.upgraded(json.loads(metadata["state"]), path)
        frozen = Tensors()
        if values["frozen"]:
            frozen = _read_frozen(path.with_name(_FROZEN), published or Tensors())
        last = tensors.part("last")
        return State(
            last=snapshot(values["last"], frozen | last),
            best=snapshot(values["best"], frozen | (tensors.part("best") or last)),
            memory=tensors.part("memory"),
            history=list(map(RoundRecord.model_validate, values["history"])),
            warnings=values["warnings"],
            residual=tensors.part("lost"),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(f"{path} is not a checkpoint. {DAMAGED}") from error


def last_round_in(path: Path) -> int | None:
    if not path.exists():
        return None
    try:
        return json.loads(read_tensors(path, DAMAGED)[1]["state"])["last"]["round"]
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(f"{path} is not a checkpoint. {DAMAGED}") from error


def _write_frozen(path: Path, frozen: Tensors, published: Mapping[str, Tensor]) -> None:
    omitted = frozen.only(name for name in frozen if frozen[name] is published.get(name))
    note = {"omitted": json.dumps(list(omitted)), "digest": digest_of_tensors(omitted)}
    write_tensors(path, frozen.without(omitted), note if omitted else None)


def _read_frozen(path: Path, published: Tensors) -> Tensors:
    frozen, note = read_tensors(path, DAMAGED)
    if "omitted" not in note:
        return frozen
    omitted = published.only(name for name in json.loads(note["omitted"]) if name in published)
    if digest_of_tensors(omitted) != note["digest"]:
        raise OncofedError(
            f"{path.parent} cannot go on, since the encoder's published weights have changed "
            "since it began. Train into a new --out."
        )
    return omitted | frozen
