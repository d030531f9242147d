"""The one logger, through which every layer reports warnings and progress."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from oncofed.base.mentions import mentions_in, reworded

log = logging.getLogger("oncofed")


def _name_settings(record: logging.LogRecord) -> bool:
    """Records the `settings` that a message names, and spells them as the front end does."""
    message = record.getMessage()
    record.settings = tuple(dict.fromkeys(mention.setting for mention in mentions_in(message)))
    record.msg, record.args = reworded(message), ()
    return True


log.addFilter(_name_settings)


@contextmanager
def each_message_once() -> Iterator[None]:
    """Drops any message that has been given before, as where like work is done many times."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.msg in seen
        seen.add(record.msg)
        return not was_seen

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
