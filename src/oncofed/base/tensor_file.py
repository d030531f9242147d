"""Named tensors on disk, as safetensors: never a pickle, and never half written."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from oncofed.base.errors import DamagedError
from oncofed.base.files import write_bytes
from oncofed.base.formats import Format
from oncofed.base.tensors import Tensors


def write_tensors(
    path: Path, tensors: Tensors, metadata: Mapping[str, str] | None = None, *, durable: bool = True
) -> None:
    write_bytes(path, *as_chunks(tensors, metadata), durable=durable)


def as_chunks(tensors: Tensors, metadata: Mapping[str, str] | None) -> list[bytes | memoryview]:
    """The bytes of a safetensors file, in pieces, which saves copying them once more."""
    arrays = {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
    raw = memoryview(safetensors.numpy.save(arrays))
    # The library writes metadata in a random order. Added here, equal models are equal files.
    end = 8 + int.from_bytes(raw[:8], "little")
    index = {"__metadata__": dict(metadata or {}), **json.loads(bytes(raw[8:end]))}
    header = json.dumps(index, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little"), header, raw[end:]]


def read_tensors(path: Path, cure: str) -> tuple[Tensors, dict[str, str]]:
    """The tensors and the metadata. `cure` ends the message if the file cannot be read."""
    if not path.is_file():
        raise DamagedError(f"There is no file {path}. {cure}")
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            # Copied, so that the file can be replaced while they are in use.
            tensors = Tensors({name: file.get_tensor(name).clone() for name in names})
            return tensors, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise DamagedError(f"{path} is not a valid safetensors file ({error}). {cure}") from error


def write_versioned(
    path: Path, format: Format, tensors: Tensors, values: Mapping[str, Any]
) -> None:
    """Writes the tensors, with each value as JSON under its own key of the metadata."""
    write_tensors(path, tensors, {key: json.dumps(v) for key, v in format.stamped(values).items()})


def digest_of_tensors(tensors: Tensors) -> str:
    """The same for equal names, types, shapes and values, in any order."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
