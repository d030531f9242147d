"""What a site's officer is told, and what an approval covers."""

import getpass
import re
from dataclasses import replace

import pytest
import torch
from federations import Direct, approve_all, run
from making import in_this_process
from slides import NAMES

from oncofed import OncofedError
from oncofed.deploy import messages
from oncofed.deploy.guards.review import Proposals
from oncofed.federation import queries
from oncofed.privacy.accountant import max_membership_tpr

STUDY = {"classes": NAMES[:2], "rounds": 1, "subgroup": "age:65"}


@pytest.fixture
def link(cohort, tmp_path):
    own = {"allow_exact": True, "allow_column": ["age", "ward"], "classes": NAMES[:2]}
    return Direct(cohort[:1], tmp_path, usual=True, **own)


@pytest.fixture
def review(tmp_path, capsys):
    def said(**flags):
        capsys.readouterr()
        in_this_process("federation", "review", tmp_path / "a", **flags)
        return " ".join(capsys.readouterr().out.split())

    return said


def held(link, **settings):
    """Proposes a study that must be held before anything is told, and returns its name."""
    link.sent.clear()
    with pytest.raises(OncofedError, match="awaits approval"):
        run(link, link.folder / "run", **STUDY | settings)
    assert {type(query) for _, query, _ in link.sent} == {queries.Propose}
    proposals = Proposals(link.folder / "a").all()
    return [name for name, own in proposals.items() if own.verdict == "waiting"][-1]


def test_the_review_of_an_exact_study_says_what_it_shows_and_all_that_it_asks(link, review):
    held(link, covariate="ward:A,B", seed=7, personal_heads=True)
    for said in (
        "can tell whether that person is a patient here, and with what diagnosis",
        "subgroups are scored by age:65",
        "Columns: the model reads ward",
        "for up to 1 round",
        "seed = 7",
        "under this site's personal head",
    ):
        assert said in review()


@pytest.mark.parametrize(
    ("epsilon", "said"), [(3, "at most 20.1% of"), (30, "promises almost nothing")]
)
def test_the_review_of_a_private_study_says_what_its_epsilon_means(link, review, epsilon, said):
    held(link, epsilon=epsilon, subgroup=())
    assert said in review()


def test_the_share_found_is_that_of_the_guarantees_two_inequalities():
    shares = [max_membership_tpr(epsilon, 0) for epsilon in (0, 1, 3, 6, 1000)]
    assert shares == pytest.approx([0.01, 0.02718, 0.20086, 1 - 0.99 / 403.43, 1], abs=1e-5)


def test_an_approval_records_who_gave_it_and_when(link, review):
    review(approve=(name := held(link)), by="The privacy office")
    review(decline=name)
    when = r"at \d{4}-\d\d-\d\d \d\d:\d\d UTC\."
    expected = f"Approved by The privacy office, {when} Declined by {getpass.getuser()}, {when}"
    assert re.search(expected, review())


@pytest.mark.parametrize(
    "more",
    [{"subgroup": "age:55,65,75"}, {"rounds": 2}, {"personal_heads": True}],
    ids=str,
)
def test_a_run_that_asks_for_more_is_held_again(link, review, more):
    review(approve=(first := held(link)))
    run(link, link.folder / "run", **STUDY)
    second = held(link, **more)
    assert second == held(link, **more) == f"{first}+2"
    review(approve=second)
    assert not run(link, link.folder / "run", **STUDY | more)["not_reached"]


def test_a_task_beyond_the_approved_study_is_refused(link):
    held(link)
    approve_all(link.folder / "a")
    run(link, link.folder / "run", **STUDY)
    asked = {type(message.query): message for _, message, _ in link.received}
    train, test, delivery = (
        asked[kind].query for kind in (queries.Train, queries.Test, queries.Deliver)
    )
    for kind, query in [
        (queries.Train, replace(train, round=2)),
        (queries.Test, queries.TestSubgroups(**vars(test), subgroups="age:55,65,75")),
        (queries.Test, queries.TestPersonal(**vars(test) | {"edges": torch.zeros(0).long()})),
        (queries.Deliver, replace(delivery, personal_heads=True)),
    ]:
        assert (
            link.code_for("a", messages.encode_query(replace(asked[kind], query=query)))
            == "bad-message"
        )


def test_a_site_that_holds_nothing_still_records_each_study(cohort, tmp_path, review):
    run(
        Direct(cohort[:1], tmp_path, classes=NAMES[:2]),
        tmp_path / "run",
        classes=NAMES[:2],
        rounds=0,
    )
    assert "Approved by the site's policy (--no-hold-studies)" in review()


def test_a_waiting_study_is_superseded_by_the_next_for_the_same_folder(link):
    first, _ = held(link), held(link, seed=1)
    verdicts = {name: own.verdict for name, own in Proposals(link.folder / "a").all().items()}
    assert verdicts.pop(first) == "superseded" and list(verdicts.values()) == ["waiting"]


def test_the_review_says_what_a_cap_leaves_before_the_officer_decides(link, review, tmp_path):
    held(link, epsilon=3, subgroup=())
    assert "sets a limit" in review()
    in_this_process("federation", "policy", tmp_path / "a", epsilon_cap=5, allow_exact=False)
    assert "Its caps leave ε = 5" in review()
