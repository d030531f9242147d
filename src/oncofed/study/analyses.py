"""Settings for further analyses of the test, by subgroup and by unit. They change no model."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from oncofed.base.settings import Names, Settings, lower_case
from oncofed.metrics.settings import OperatingSettings


def _pooling(value: Any) -> str:
    match = re.fullmatch(r"(mean|max)(?:imum)?|top[-_: ]?([1-9]\d{0,5})", lower_case(str(value)))
    if not match:
        raise ValueError("give mean, max, or such as top-3 for the mean of the three highest")
    return match[1] or f"top-{match[2]}"


class UnitSettings(Settings):
    unit: Names = Field(
        (),
        description="A table's column, such as laterality: a patient's images that agree in it "
        "are also scored as one. For mammograms, breast needs no column. Repeatable.",
    )
    unit_pooling: Annotated[str, BeforeValidator(_pooling)] = Field(
        "mean", description="A unit's probability: its images' mean, max, or such as top-3."
    )


class AnalysisSettings(OperatingSettings):
    """These need the predictions alone, and no model."""

    subgroup: Names = Field(
        (),
        description="A table's column, such as age, whose values or bands are each scored too. "
        "age:50,65 sets the bands' edges, and density:A,B,C the values. Repeatable.",
    )


def analyses_in(settings: AnalysisSettings) -> dict[str, Any]:
    """Returns the analysis settings that differ from their defaults, as results record them."""
    names = set(AnalysisSettings.model_fields)
    return settings.model_dump(mode="json", include=names, exclude_defaults=True)
