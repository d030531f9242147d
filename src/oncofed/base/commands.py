"""Writes settings as a command that a user could type."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def words_of(command: str, *arguments: object, **settings: Any) -> list[str]:
    """Returns what follows `oncofed` on the command line. command: such as "federation train"."""
    texts = map(str, arguments)
    guarded = [f".{os.sep}{text}" if text.startswith("-") else text for text in texts]
    return [*command.split(), *guarded, *_as_flags(settings)]


def as_typed(words: Sequence[str]) -> str:
    """Returns the whole command, quoted for this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["oncofed", *words])


def _as_flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
            continue
        for text in map(str, value if isinstance(value, list | tuple) else [value]):
            yield from [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
