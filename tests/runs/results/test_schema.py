"""The folders that other tests make are also held to the schema, by a fixture in conftest.py."""

import copy
import json
from pathlib import Path

import pytest
from making import METRICS_SCHEMA

from oncofed.runs.results import parse_results

STORED = sorted(Path(__file__).parents[2].glob("formats/**/metrics.json"))


def test_the_schema_is_itself_valid():
    assert METRICS_SCHEMA.check_schema(METRICS_SCHEMA.schema) is None


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_what_a_release_stored_fits_the_schema_and_passes_through_the_types_whole(path):
    stored = json.loads(path.read_text("utf-8"))
    METRICS_SCHEMA.validate(stored)
    assert parse_results(stored).stored() == stored


@pytest.mark.parametrize(
    "spoil",
    [
        lambda metrics: metrics.pop("threshold"),
        lambda metrics: metrics["test"].update(auc="high"),
        lambda metrics: metrics["intervals"].update(auc=[0.5]),
        lambda metrics: metrics["history"][0].update(unlisted=1),
        lambda metrics: metrics.update(kind="compare"),
    ],
)
def test_the_schema_refuses_a_lost_wrong_or_unlisted_key(finished, spoil):
    metrics = copy.deepcopy(finished[1])
    assert METRICS_SCHEMA.is_valid(metrics)
    spoil(metrics)
    assert not METRICS_SCHEMA.is_valid(metrics)
