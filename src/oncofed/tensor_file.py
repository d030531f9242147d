"""Named tensors on disk, as safetensors: never a pickle, and never half written."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from oncofed.errors import OncofedError
from oncofed.files import write_bytes
from oncofed.tensors import Tensors


def write_tensors(path: Path, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> None:
    write_bytes(path, *as_chunks(tensors, metadata))


def as_chunks(tensors: Tensors, metadata: Mapping[str, str] | None) -> list[bytes | memoryview]:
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
        raise OncofedError(f"There is no file {path}. {cure}")
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            # Copied, so that the file can be replaced while they are in use.
            tensors = Tensors({name: file.get_tensor(name).clone() for name in names})
            return tensors, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise OncofedError(f"{path} is not a sound safetensors file ({error}). {cure}") from error
