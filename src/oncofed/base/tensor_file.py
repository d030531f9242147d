"""Named tensors on disk, as safetensors: never a pickle, never half written, and checksummed."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from oncofed.base.errors import DamagedError
from oncofed.base.files import write_bytes
from oncofed.base.formats import Format, Stored
from oncofed.base.tensors import Tensors

_CHECKSUM = "oncofed_crc32"  # a key of the metadata. Files of the first release lack it.


def write_tensors(
    path: Path, tensors: Tensors, metadata: Mapping[str, str] | None = None, *, durable: bool = True
) -> None:
    index, data = _serialised(tensors, metadata)
    index["__metadata__"][_CHECKSUM] = _checksum(index, [data])
    write_bytes(path, _header(index), data, durable=durable)


def as_chunks(tensors: Tensors, metadata: Mapping[str, str] | None) -> list[bytes | memoryview]:
    """Returns the bytes of a safetensors message in pieces, which saves copying them again."""
    index, data = _serialised(tensors, metadata)
    return [_header(index), data]


def _serialised(tensors: Tensors, metadata: Mapping[str, str] | None) -> tuple[Stored, memoryview]:
    arrays = {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
    raw = memoryview(safetensors.numpy.save(arrays))
    # The library writes metadata in a random order. Added here, equal models are equal files.
    end = 8 + int.from_bytes(raw[:8], "little")
    return {"__metadata__": dict(metadata or {}), **json.loads(bytes(raw[8:end]))}, raw[end:]


def _header(index: Stored) -> bytes:
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _checksum(index: Stored, data: Iterable[bytes | memoryview]) -> str:
    """Returns a CRC-32 of names, shapes, values and metadata. The version has its own check."""
    covered = index["__metadata__"].keys() - {_CHECKSUM, "format_version"}
    index = index | {"__metadata__": {key: index["__metadata__"][key] for key in covered}}
    checksum = zlib.crc32(json.dumps(index, sort_keys=True).encode())
    for chunk in data:
        checksum = zlib.crc32(chunk, checksum)
    return str(checksum)


def check_tensors(path: Path, cure: str) -> None:
    """Raises `DamagedError`, ending in `cure`, unless the file is whole. It needs no torch."""
    if not path.is_file():
        raise DamagedError(f"There is no file {path}. {cure}")
    try:
        with safe_open(path, framework="numpy") as opened:
            stated = (opened.metadata() or {}).get(_CHECKSUM)
        with path.open("rb") as file:
            index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            if stated and stated != _checksum(index, iter(partial(file.read, 2**22), b"")):
                raise DamagedError(f"{path} is damaged: it does not match its checksum. {cure}")
    except (SafetensorError, OSError) as error:
        raise DamagedError(
            f"{path} is damaged, or is not a safetensors file ({error}). {cure}"
        ) from error


def read_tensors(path: Path, cure: str) -> tuple[Tensors, dict[str, str]]:
    """Reads the tensors and the metadata. `cure` ends the message if the file cannot be read."""
    check_tensors(path, cure)
    with safe_open(path, framework="pt") as file:
        names, metadata = file.keys(), file.metadata() or {}
        metadata.pop(_CHECKSUM, None)
        # The tensors are copied, so that the file can be replaced while they are in use.
        return Tensors({name: file.get_tensor(name).clone() for name in names}), metadata


def write_versioned(
    path: Path, format: Format, tensors: Tensors, values: Mapping[str, Any]
) -> None:
    """Writes the tensors, with each value as JSON under its own key of the metadata."""
    write_tensors(path, tensors, {key: json.dumps(v) for key, v in format.stamped(values).items()})


def digest_of_tensors(tensors: Tensors) -> str:
    """Returns a digest of the names, types, shapes and values, whatever their order."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
