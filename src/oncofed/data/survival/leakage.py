"""Refuses a covariate that is itself follow-up, and so is known only once the outcome is."""

import re
from collections.abc import Sequence

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.data.columns.covariates import FLAG, Covariate
from oncofed.data.records import Image
from oncofed.data.tables.sheet import column_key

_OF_TIME = "days|months|weeks|years|time|duration|followup"
_OF_AN_EVENT = "event|status|censored|censorship|censor|cnsr|death|dead|died"
_ENDPOINTS = "os|dss|css|pfi|pfs|dfi|dfs|rfs|efs|(overall)?surv(ival)?|vital"
_TIMES_AGREE = 0.9  # Spearman's correlation, which nothing that is known at the start comes near
_FEWEST = 20  # patients, for that to be trusted


def is_follow_up(heading: str) -> bool:
    """Says whether a heading is that of a usual endpoint's time or event, such as pfi_days."""
    endings = f"({_OF_TIME}|{_OF_AN_EVENT})"
    pattern = (
        f"({_ENDPOINTS}){endings}*|(last)?followup({_OF_TIME})?"
        f"|({_OF_TIME})to(death|event|last(followup|contact))"
    )
    return bool(re.fullmatch(pattern, column_key(heading)))


def refuse_follow_up_by_name(columns: Sequence[str], event: str, time: str | None) -> None:
    """Refuses a covariate whose heading shows it to be the follow-up of this event.

    time: its column, in a study of survival. A study may also take the event for a plain label.
    """
    stem = re.sub(f"({_OF_AN_EVENT})$", "", column_key(event))
    is_an_event = bool(time) or stem != column_key(event) or is_follow_up(event)
    for column in columns if is_an_event else ():
        key = column_key(column)
        is_its_time = stem and re.fullmatch(f"{re.escape(stem)}({_OF_TIME})", key)
        is_the_outcome = time and key in (column_key(time), column_key(event))
        is_a_twin = is_follow_up(column) and (time or is_follow_up(event))
        if is_its_time or is_the_outcome or is_a_twin:
            raise _refusal(column, f"is part of the follow-up that {event} comes from")


def refuse_follow_up_by_values(images: Sequence[Image], covariates: Sequence[Covariate]) -> None:
    """Refuses a numeric covariate that rises with the time of follow-up, in whatever unit."""
    from scipy.stats import spearmanr  # slow to import

    sample = [i for i in {image.group: image for image in images}.values() if i.time is not None]
    for place, covariate in enumerate(covariates):
        pairs = np.array([(image.covariates[place], image.time) for image in sample]).reshape(-1, 2)
        pairs = pairs[~np.isnan(pairs[:, 0])]
        can_judge = len(pairs) >= _FEWEST and np.ptp(pairs, axis=0).all()
        if can_judge and not covariate.categories and spearmanr(pairs).statistic > _TIMES_AGREE:
            raise _refusal(covariate.column, "nearly repeats the time of follow-up")


def _refusal(column: str, why: str) -> OncofedError:
    return OncofedError(
        f"{FLAG} {column} {why}. It is not known when a prediction is made, and would give the "
        "outcome away. Leave it out."
    )
