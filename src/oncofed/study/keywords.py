"""Words the settings in errors and events as Python's keywords."""

from collections.abc import Iterator
from contextlib import contextmanager

from oncofed.base.errors import OncofedError
from oncofed.base.mentions import Mention, worded_as
from oncofed.base.settings import Settings
from oncofed.study.checking import choices
from oncofed.study.grids import GRIDS
from oncofed.study.reproduction import AnyReproduction
from oncofed.study.settings import EvaluateSettings, StudySettings

_SCHEMAS: list[type[Settings]] = [StudySettings, EvaluateSettings, *GRIDS.values(), AnyReproduction]
_ARGUMENTS = "out", "config", "explain"  # of the API's functions


@contextmanager
def as_keywords() -> Iterator[None]:
    """Wraps a function of the Python API. On the command line it changes nothing."""
    with worded_as(_as_keyword):
        try:
            yield
        except OncofedError as error:
            error.reword()
            raise


def _as_keyword(mention: Mention) -> str | None:
    name, word = mention.setting, mention.next_word
    schema = next((schema for schema in _SCHEMAS if name in schema.model_fields), None)
    if not (schema or name in _ARGUMENTS):
        return None
    rest = f" {word}" if word else ""
    if schema and schema.model_fields[name].annotation is bool:
        return f"`{name}={not mention.is_negated}`{rest}"
    if word and (word.replace(".", "", 1).isdecimal() or word.isupper()):
        return f"`{name}={word}`"
    if word in ("all", "none", *(choices(schema, name) if schema else ())):
        return f'`{name}="{word}"`'
    return f"`{name}`{rest}"
