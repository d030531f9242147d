"""What metrics.json holds, as types. docs/metrics.schema.json is made from them."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Tag, TypeAdapter, ValidationError

from oncofed.base import formats
from oncofed.base.files import write_json
from oncofed.base.formats import Stored
from oncofed.runs.results.grid import ComparisonResults, TuningResults
from oncofed.runs.results.model import EvaluationResults, RunResults
from oncofed.runs.results.outcomes import OutcomesResults
from oncofed.runs.results.reproduction import AggregationResults, TransferStudyResults
from oncofed.runs.results.survival import SurvivalResults

Trained = RunResults | SurvivalResults
Evaluated = EvaluationResults | SurvivalResults
AnyModel = RunResults | EvaluationResults | SurvivalResults
OfOneStudy = AnyModel | ComparisonResults | TuningResults | OutcomesResults
Reproduced = AggregationResults | TransferStudyResults
Results = OfOneStudy | Reproduced


def _tag_of(stored: Any) -> object:
    """Tells the types apart by their command; and survival's by its score, which none shares."""
    if not isinstance(stored, dict):
        return None
    if isinstance(test := stored.get("test"), dict) and "c_index" in test:
        return "survival"
    return "train" if stored.get("kind") == "federation" else str(stored.get("kind"))


_Tagged = Annotated[
    Annotated[RunResults, Tag("train")]
    | Annotated[EvaluationResults, Tag("evaluate")]
    | Annotated[ComparisonResults, Tag("compare")]
    | Annotated[TuningResults, Tag("tune")]
    | Annotated[OutcomesResults, Tag("outcomes")]
    | Annotated[AggregationResults, Tag("aggregation")]
    | Annotated[TransferStudyResults, Tag("transfer")]
    | Annotated[SurvivalResults, Tag("survival")],
    Discriminator(_tag_of),
]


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


def read_trained(path: Path) -> Trained:
    """Reads the results of a run, whatever its model predicts."""
    results = read_results(path)
    if not isinstance(results, Trained) or results.kind == "evaluate":
        raise formats.damaged(path)
    return results


def write_results(path: Path, results: Results) -> None:
    write_json(path, results.stored())


def json_schema() -> Stored:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    schema = _adapter().json_schema()
    return {"$schema": dialect, "title": "metrics.json, as oncofed writes it", **schema}


@cache
def _adapter() -> TypeAdapter[Results]:
    return TypeAdapter(_Tagged)
