"""How a message names a setting, so that each front end can word that in its own way.

Every layer writes a setting as its flag, as in `--min-class-images` or `--no-find-copies`. That is
what the command line shows, and what results store. `mentions_in` finds them again, for the Python
API to word as keywords, or for a form to mark as fields.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# Quoted text is a user's, or a whole command, and so is passed over. So is a part of a path.
_QUOTED_OR_FLAG = re.compile(
    r'`[^`]*`|"[^"\n]*"|: oncofed .*'
    r"|(?<![^\s(])--(no-)?([a-z][a-z0-9-]*)(?![\w/\\-])(?: (?!--)([^\s;()\"`]*\w))?"
)


@dataclass(frozen=True)
class Mention:
    setting: str  # its name in the schema, such as min_class_images
    is_negated: bool
    next_word: str | None  # which may be its value


# Words a mention, with its next word. None leaves it as it is.
Wording = Callable[[Mention], str | None]
_wording: ContextVar[Wording | None] = ContextVar("wording", default=None)


def as_flag(mention: Mention) -> None:
    """The command line's wording."""


@contextmanager
def worded_as(wording: Wording) -> Iterator[None]:
    """Chooses the wording for a front end's work, unless an outer front end has chosen one."""
    token = _wording.set(_wording.get() or wording)
    try:
        yield
    finally:
        _wording.reset(token)


def mentions_in(message: str) -> list[Mention]:
    return [_mention(match) for match in _QUOTED_OR_FLAG.finditer(message) if match[2]]


def reworded(message: str) -> str:
    """Returns the message in the wording of the front end that is at work."""
    wording = _wording.get() or as_flag
    return _QUOTED_OR_FLAG.sub(lambda m: (m[2] and wording(_mention(m))) or m[0], message)


def _mention(match: re.Match[str]) -> Mention:
    return Mention(match[2].replace("-", "_"), bool(match[1]), match[3])
