"""The one logger, through which every layer reports warnings and progress."""

import logging

from oncofed.base.mentions import mentions_in, reworded

log = logging.getLogger("oncofed")


def _name_settings(record: logging.LogRecord) -> bool:
    """Records the `settings` that a message names, and spells them as the front end does."""
    message = record.getMessage()
    record.settings = tuple(dict.fromkeys(mention.setting for mention in mentions_in(message)))
    record.msg, record.args = reworded(message), ()
    return True


log.addFilter(_name_settings)
