"""The coordinator's whole state, and the one file that holds it between rounds."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from oncofed.errors import OncofedError
from oncofed.federation.tasks import Accepted
from oncofed.metrics.decision import Decision
from oncofed.tensor_file import read_tensors, write_tensors
from oncofed.tensors import Tensors

FORMAT_VERSION = 1
DAMAGED = "The run's checkpoint is damaged. Delete its checkpoint folder to train from the start."


@dataclass(frozen=True)
class Snapshot:
    """The global model after one round."""

    round: int
    weights: Tensors
    accepted: Accepted = field(default_factory=dict)
    decision: Decision = field(default_factory=Decision)
    merit: float | None = None  # on validation; None where it cannot be judged


@dataclass(frozen=True)
class State:
    last: Snapshot
    best: Snapshot
    memory: Tensors  # the method's
    history: list[dict[str, Any]]
    warnings: list[str]


def save_state(path: Path, state: State) -> None:
    def described(snapshot: Snapshot) -> dict[str, Any]:
        fields = {key: value for key, value in vars(snapshot).items() if key != "weights"}
        return fields | {"decision": asdict(snapshot.decision)}

    facts = {
        "format_version": FORMAT_VERSION,
        "last": described(state.last),
        "best": described(state.best),
        "history": state.history,
        "warnings": state.warnings,
    }
    best = Tensors() if state.best.round == state.last.round else state.best.weights
    tensors = Tensors.join(last=state.last.weights, best=best, memory=state.memory)
    write_tensors(path, tensors, {"state": json.dumps(facts)})


def last_round_in(path: Path) -> int | None:
    return load_state(path).last.round if path.exists() else None


def load_state(path: Path) -> State:
    tensors, metadata = read_tensors(path, DAMAGED)

    def snapshot(name: str) -> Snapshot:
        fields = facts[name] | {"decision": Decision(**facts[name]["decision"])}
        return Snapshot(weights=tensors.part(name) or tensors.part("last"), **fields)

    try:
        facts = json.loads(metadata["state"])
        if facts["format_version"] > FORMAT_VERSION:
            raise OncofedError(f"{path} was written by a newer oncofed. Upgrade to resume it.")
        last, best = snapshot("last"), snapshot("best")
        return State(last, best, tensors.part("memory"), facts["history"], facts["warnings"])
    except (KeyError, TypeError, ValueError) as error:
        raise OncofedError(f"{path} is not a checkpoint. {DAMAGED}") from error
