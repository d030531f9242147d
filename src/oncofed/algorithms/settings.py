"""The setting that chooses the method, and one for each option of a shipped method."""

from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import Field, PlainSerializer, PlainValidator, create_model

from oncofed.algorithms.registry import SHIPPED, MethodName, find_method, options_of
from oncofed.base.grouping import gather
from oncofed.base.settings import Settings

ChosenMethod = Annotated[
    MethodName,
    PlainValidator(find_method, json_schema_input_type=str),
    PlainSerializer(str, return_type=str),
]
# Which shipped methods read each option.
READ_BY = {
    option: [name for name, reader in SHIPPED.items() if option in options_of(reader)]
    for method in SHIPPED.values()
    for option in options_of(method)
}


def _as_setting(option: str) -> tuple[Any, Any]:
    """Returns the option's type and field, with what it means to each method that reads it."""
    readers = [SHIPPED[name] for name in READ_BY[option]]
    by_meaning = gather(readers, lambda method: method.model_fields[option].description)
    field = readers[0].model_fields[option]
    text = " ".join(
        f"{', '.join(method.title for method in methods)}: {meaning}"
        for meaning, methods in by_meaning.items()
    )
    # A user's method may have an option of the same name and of another type.
    kind: Any = Annotated[field.annotation, *field.metadata, PlainSerializer(lambda value: value)]
    return kind, Field(field.default, description=text)


class _Choice(Settings):
    method: ChosenMethod = Field(
        cast(MethodName, "fedavg"),
        validate_default=True,
        description=f"The aggregation method: {', '.join(SHIPPED)}; or your own, as module:Class "
        "or by its entry point's name.",
    )


if TYPE_CHECKING:
    MethodSettings = _Choice
else:
    MethodSettings = create_model(
        "MethodSettings", __base__=_Choice, **{option: _as_setting(option) for option in READ_BY}
    )


def matters_to(method: MethodName, setting: str) -> bool:
    """Says whether a setting matters to the method: not if only other shipped methods read it."""
    return setting in method.options or setting not in READ_BY
