"""The base of every layer's settings."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,  # keeps `oncofed --help` quick
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("it is not a switch, so give it a value")
        return value


def lower_case(value: Any) -> Any:
    return unicodedata.normalize("NFKC", value).strip().lower() if isinstance(value, str) else value


def _as_sequence(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float) else value


def comma_separated(value: Any, normalise: Callable[[str], Any] = lower_case) -> Any:
    """Lists the items once each. A flag may be repeated, or hold a list with commas."""
    items = _as_sequence(value)
    if not isinstance(items, list | tuple) or not all(
        isinstance(part, str | int | float) for part in items
    ):
        return items
    words = (normalise(word) for item in items for word in str(item).replace(";", ",").split(","))
    return tuple(dict.fromkeys(filter(None, words)))


def _no_percentage(value: Any) -> Any:
    with suppress(InvalidOperation):
        if 1 < (number := Decimal(str(value))) < 100:
            raise ValueError(f"it is a share of 1. For {number}%, give {number / 100}")
    return value


Share = BeforeValidator(_no_percentage)
Commas = BeforeValidator(lambda value: comma_separated(value))
AnyCase = BeforeValidator(lower_case)
Names = Annotated[tuple[str, ...], BeforeValidator(_as_sequence)]
