"""The one logger, through which every layer tells of warnings and progress."""

import logging

from oncofed.base.mentions import mentions_in, reworded

log = logging.getLogger("oncofed")


def _name_settings(record: logging.LogRecord) -> bool:
    """Gives an event the `settings` that it names, and words them for the front end."""
    message = record.getMessage()
    record.settings = tuple(dict.fromkeys(mention.setting for mention in mentions_in(message)))
    record.msg, record.args = reworded(message), ()
    return True


log.addFilter(_name_settings)
