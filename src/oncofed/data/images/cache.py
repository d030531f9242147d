"""An on-disk store of things computed from images, safe to share, to interrupt and to delete."""

import hashlib
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy

from oncofed.base.errors import OncofedError
from oncofed.base.events import log

# Raise this when decoding, preparation or the search for copies would give other values.
_VERSION = 3
_DEFAULT_GIGABYTES = 20
_CHECKSUM_BYTES = 4

_DELETED_MEANWHILE = FileNotFoundError, FileExistsError  # mkdir raises either
Key = tuple[object, ...]
Arrays = dict[str, np.ndarray]


class Cache:
    """One file per entry, renamed into place and checksummed. A bad entry is a missing one."""

    def __init__(self) -> None:
        folder = os.environ.get("ONCOFED_CACHE") or platformdirs.user_cache_dir("oncofed", False)
        self.folder = Path(folder).expanduser()
        limit = os.environ.get("ONCOFED_CACHE_GB") or str(_DEFAULT_GIGABYTES)
        try:
            self.most_bytes = int(float(limit) * 1e9)
        except (ValueError, OverflowError):
            raise OncofedError(
                f'ONCOFED_CACHE_GB is "{limit}". Set it to a number of gigabytes, such as 20.'
            ) from None
        self._entries = self.folder / "oncofed-entries"
        self._opened = time.time()
        self._has_grown = False

    def get(self, key: Key) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)  # This marks it as recently used.
        value = stored[_CHECKSUM_BYTES:]
        return value if value and stored[:_CHECKSUM_BYTES] == _checksum(value) else None

    def has(self, key: Key) -> bool:
        try:
            os.utime(self._path(key))
        except OSError:
            return False
        return True

    def put(self, key: Key, value: bytes) -> None:
        """Stores the value, unless the cache is cleared meanwhile."""
        path = self._path(key)
        with self._writing(), suppress(*_DELETED_MEANWHILE):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            handle, partial = tempfile.mkstemp(dir=path.parent)  # Only its owner can read it.
            try:
                with os.fdopen(handle, "wb") as file:
                    file.writelines([_checksum(value), value])
                with suppress(PermissionError):  # on Windows, another run is reading the same
                    Path(partial).replace(path)
            finally:
                Path(partial).unlink(missing_ok=True)
        self._has_grown = True

    def file(self, key: Key) -> Path:
        """Returns the path of an entry that has a file format of its own.

        `has` finds and keeps it.
        """
        with self._writing():
            self._has_grown = True
            return self._path(key)

    def mapped(self, parts: Iterable[np.ndarray], dtype: type[np.generic]) -> np.ndarray:
        """Concatenates the parts in a memory-mapped file, which is deleted with the array."""
        with self._writing(), tempfile.TemporaryFile(dir=self.folder) as file:
            file.writelines(np.asarray(part, dtype).tobytes() for part in parts)
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r")) if file.tell() else np.zeros(0, dtype)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with suppress(*_DELETED_MEANWHILE):
                self._entries.mkdir(mode=0o700, parents=True, exist_ok=True)  # patients' pixels
            with suppress(FileNotFoundError, PermissionError):
                if self._entries.stat().st_mode & 0o077:
                    self._entries.chmod(0o700)
            yield
        except OSError as error:
            raise OncofedError(
                f"Cannot write to the cache in {self.folder}: {error.strerror}. Make room with "
                "`oncofed cache --clear`, or set ONCOFED_CACHE to another folder."
            ) from error

    def arrays(self, key: Key, compute: Callable[[], Arrays]) -> Arrays:
        """Returns the stored arrays, which are computed and stored first if need be."""
        stored = self.get_arrays(key)
        return self.put_arrays(key, compute()) if stored is None else stored

    def get_arrays(self, key: Key) -> Arrays | None:
        return None if (stored := self.get(key)) is None else safetensors.numpy.load(stored)

    def put_arrays(self, key: Key, arrays: Arrays) -> Arrays:
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        self.put(key, safetensors.numpy.save(contiguous))
        return contiguous

    def size(self) -> int:
        return sum(size for _, size, _ in self._files())

    def trim(self) -> None:
        """Evicts the least recently used entries, down to the limit, but none that are in use."""
        if not self._has_grown:
            return
        self._has_grown = False
        files = sorted(self._files())
        excess = sum(size for _, size, _ in files) - self.most_bytes
        for last_used, size, path in files:
            if (
                excess <= 0 or last_used >= self._opened - 1
            ):  # file times are coarser than the clock
                break
            with suppress(OSError):
                Path(path).unlink()
            excess -= size
        if excess > 0:
            log.warning(
                f"These images alone take the cache {excess / 1e9:.2g} GB past its limit. "
                "Raise ONCOFED_CACHE_GB, or run `oncofed cache --clear` afterwards."
            )

    def clear(self) -> None:
        """Empties the private folder, which stays for any run that is using it."""
        for folder in self._entries.glob("*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _files(self) -> Iterator[tuple[float, int, str]]:
        for folder in self._entries.glob("*"):
            with suppress(OSError), os.scandir(folder) as scan:  # another run may be trimming
                for entry in scan:
                    yield entry.stat().st_mtime, entry.stat().st_size, entry.path

    def _path(self, key: Key) -> Path:
        name = hashlib.sha256(ascii((_VERSION, *key)).encode()).hexdigest()
        return self._entries / f"{name[:2]}/{name[2:40]}"


def _checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(_CHECKSUM_BYTES)
