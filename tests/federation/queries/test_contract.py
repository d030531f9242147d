"""What every query must do. `CountPatients` is a throwaway one: a class, and one registration."""

from dataclasses import dataclass, fields

import numpy as np
import pytest
import torch
from federations import Direct, encoded

from oncofed.base.tensors import from_numpy
from oncofed.deploy import messages
from oncofed.federation import queries
from oncofed.federation.layouts import doubles
from oncofed.federation.queries.contract import Notice, Query
from oncofed.privacy.settings import ProtectionKind

each_query = pytest.mark.parametrize("query", queries.QUERIES, ids=lambda query: query.__name__)
# These hold nothing of the data, or are told of in another query's line.
UNTOLD = "Identify Propose Unmask SumSquares SumProducts SumContrasts TryHeads CompareTiles"
UNTOLD += " SumDistances"


@each_query
def test_an_officer_is_told_of_every_query_in_its_own_words(query):
    assert "notice" in vars(query) and query.notice.when and query.notice.meaning
    assert query.notice.in_review or not query.notice.parts or query.__name__ in UNTOLD.split()


@each_query
def test_under_noise_no_query_reads_an_image_without_noise(query):
    reads_images = query.examples is not Query.examples
    if reads_images and query.answered_under & ProtectionKind.WITH_NOISE:
        assert issubclass(query, queries.Noised) or query is queries.Train  # whose steps have it


@each_query
def test_under_masks_all_that_rests_on_an_image_is_summed_but_for_one_verdict(query):
    if query.examples is not Query.examples and query.answered_under & ProtectionKind.WITH_MASKS:
        is_one_verdict = query.notice.parts == "verdict" and query.is_answered_once
        assert query.is_summed or is_one_verdict or query.layout is Query.layout  # which is empty


@each_query
def test_a_coordinator_cannot_set_what_a_query_says_of_itself(query):
    assert not {field.name for field in fields(query)} & set(dir(Query))


@dataclass(frozen=True)
class CountPatients(Query):
    notice = Notice(
        "At the start", "patients", "How many patients train", "how many patients train"
    )

    def examples(self, site):
        return site.training_images

    def compute(self, site, examples):
        return from_numpy(patients=float(len(np.unique(examples.groups))))

    def layout(self, run):
        return doubles(patients=())


def test_a_new_query_takes_one_class_and_one_registration(hospitals, tmp_path, monkeypatch):
    link = Direct(hospitals, tmp_path)
    assert link.code_for("north", encoded(CountPatients())) == "bad-message"
    monkeypatch.setattr(queries, "QUERIES", [*queries.QUERIES, CountPatients])
    enrol = queries.Enrol(torch.zeros(3, 2, dtype=torch.float64))
    counts, counted = (
        messages.decode_reply(link.agent("north").answer(encoded(query)))
        for query in (enrol, CountPatients())
    )
    assert counted["patients"] == counts["counts"][0].sum() > 0
    assert "how many patients train" in (tmp_path / "north/studies/run.json").read_text("utf-8")
    assert link.code_for("north", encoded(CountPatients(), "other", epsilon=1)) == "bad-message"
