"""What metrics.json holds, as types. docs/metrics.schema.json is made from them."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from oncofed.base import formats
from oncofed.base.files import write_json
from oncofed.base.formats import Stored
from oncofed.runs.results.grid import ComparisonResults, TuningResults
from oncofed.runs.results.model import EvaluationResults, RunResults

Results = RunResults | EvaluationResults | ComparisonResults | TuningResults
_Tagged = Annotated[Results, Field(discriminator="kind")]


def parse_results(stored: Stored) -> Results:
    return _adapter().validate_python(stored)


def read_results(path: Path) -> Results:
    try:
        return parse_results(formats.METRICS.read(path))
    except ValidationError as error:
        raise formats.damaged(path) from error


def read_run_results(path: Path) -> RunResults:
    if not isinstance(results := read_results(path), RunResults):
        raise formats.damaged(path)
    return results


def write_results(path: Path, results: Results) -> None:
    write_json(path, results.stored())


def json_schema() -> Stored:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    schema = _adapter().json_schema()
    del schema["discriminator"]  # which is OpenAPI's
    return {"$schema": dialect, "title": "metrics.json, as oncofed writes it", **schema}


@cache
def _adapter() -> TypeAdapter[Results]:
    return TypeAdapter(_Tagged)
