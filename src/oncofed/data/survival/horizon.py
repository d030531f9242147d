"""The horizon: the time by which a model of survival states each patient's risk."""

import math
import re
from collections.abc import Sequence

_IN_A_YEAR = {"day": 365.25, "week": 365.25 / 7, "month": 12.0, "year": 1.0}
_SHORT_FORMS = {"yr": "year", "mo": "month", "wk": "week"}
_USUAL_YEARS = 3
_LEAST_FOLLOWED = 0.1  # of the patients, who must be followed beyond the usual horizon


def unit_of(heading: str) -> str | None:
    """Returns the unit of time that a heading names, such as "day" for os_days."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", heading)
    units = {_SHORT_FORMS.get(word, word) for word in (w.lower().removesuffix("s") for w in words)}
    return known.pop() if len(known := units & _IN_A_YEAR.keys()) == 1 else None


def usual_horizon(heading: str) -> float | None:
    """Returns three years in the heading's unit, if it names one."""
    unit = unit_of(heading)
    return float(math.floor(_USUAL_YEARS * _IN_A_YEAR[unit])) if unit else None


def horizon_for(heading: str, times: Sequence[float]) -> float:
    """Returns the usual horizon if enough patients reach it, and else about the median time."""
    usual = usual_horizon(heading)
    if usual and sum(time > usual for time in times) >= _LEAST_FOLLOWED * len(times):
        return usual
    positive = sorted(time for time in times if time > 0) or [1.0]
    median, year = positive[len(positive) // 2], _IN_A_YEAR.get(unit_of(heading) or "")
    if year and median >= year:
        return float(math.floor(median // year * year))
    step = 10.0 ** math.floor(math.log10(median))
    return median // step * step


def converted(time: float, heading: str, other_heading: str) -> float:
    """Returns a time in the other heading's unit. Where either names none, they are taken alike."""
    unit, other = unit_of(heading), unit_of(other_heading)
    return time * _IN_A_YEAR[other] / _IN_A_YEAR[unit] if unit and other else time


def in_words(time: float, heading: str) -> str:
    """Words a time, such as "3 years" or "90 days"; or "os_time = 40", if its unit is unknown."""
    if not (unit := unit_of(heading)):
        return f"{heading} = {time:g}"
    years = time / _IN_A_YEAR[unit]
    if round(years) and abs(years - round(years)) < 0.011:
        time, unit = round(years), "year"
    return f"{time:g} {unit}{'' if time == 1 else 's'}"


def axis_of(heading: str, horizon: float) -> tuple[str, float]:
    """Returns the title of a plot's axis of time, and what to divide the times by."""
    if not (unit := unit_of(heading)):
        return heading, 1
    year = _IN_A_YEAR[unit]
    return (
        ("Years", math.floor(_USUAL_YEARS * year) / _USUAL_YEARS)
        if (horizon > 0.99 * year)
        else (f"{unit.title()}s", 1)
    )
