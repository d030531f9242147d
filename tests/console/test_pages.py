"""What the pages do that the two journeys in a browser do not reach."""

import html
import json
import os
import re
import shutil

import pytest
from making import class_folders, rows_of, until
from slides import bag_table
from starlette.testclient import TestClient

from oncofed.base import formats
from oncofed.console.app import create_app
from oncofed.console.jobs import Order
from oncofed.console.pages.models import ScoredRow
from oncofed.console.workspace import Workspace
from oncofed.deploy.flare import identities
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.guards.policy import stored_policy
from oncofed.deploy.guards.review import Proposal, Proposals
from oncofed.runs.folder import RunFolder


def text_of(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def once_idle(client, jobs, reply):
    until(lambda: all(job.state != "running" for job in jobs.all()))
    return client.get(reply.url)


def fields_of(reply):
    """What the browser would send of the page's text fields and lists, as they are."""
    fields = re.findall(r'name="(\w+)"(?: aria-describedby[^>]*?)? value="([^"]*)"', reply.text)
    fields = [pair for pair in fields if f'type="checkbox" name="{pair[0]}"' not in reply.text]
    fields = [pair for pair in fields if pair[0] != "action"]
    fields += re.findall(r'<textarea id="[^"]*" name="(\w+)"[^>]*>([^<]*)', reply.text)
    return {name: html.unescape(value) for name, value in fields}


def test_a_changed_question_is_shown_before_it_is_trained_on(client, root, jobs):
    bag_table(root / "slides", (30, 30, 30))
    page = once_idle(client, jobs, client.post("/browse", data={"one": "slides"}))
    assert fields_of(page)["classes"] == "all" and "--classes all" in text_of(page)
    asked = fields_of(page) | {"classes": "clear,papillary+chromophobe", "seed": "7"}
    page = once_idle(client, jobs, client.post(page.url, data=asked | {"action": "train"}))
    assert {job.order.kind for job in jobs.all()} == {"inspect"}
    assert "counts as papillary+chromophobe" in text_of(page) and fields_of(page)["seed"] == "7"

    for out in ("../elsewhere", str(root.parent / "elsewhere"), "."):
        refused = client.post(page.url, data=fields_of(page) | {"action": "train", "out": out})
        assert refused.status_code == 400 and fields_of(refused)["out"] == out
        assert re.search(r'name="out"[^>]*aria-invalid', refused.text)
    assert {job.order.kind for job in jobs.all()} == {"inspect"}


def test_a_run_that_fails_gives_its_form_back_with_the_error_beside_its_field(client, root, jobs):
    class_folders(root / "images", benign=12, malignant=12)
    (root / "images/benign/broken.png").write_text("no picture")
    page = once_idle(client, jobs, client.post("/browse", data={"one": "images"}))
    assert "Unreadable files: 1." in text_of(page) and "broken.png" in page.text
    typed = fields_of(page) | {"action": "train", "seed": "7", "skip_unreadable": "false"}
    failed = once_idle(client, jobs, client.post(page.url, data=typed))
    assert "failed" in text_of(client.get("/runs"))
    again = client.get(html.unescape(re.search(r'href="([^"]*retry[^"]*)"', failed.text)[1]))
    assert fields_of(again)["seed"] == "7"
    assert re.search(r'name="skip_unreadable"[^>]*aria-invalid', again.text)


def test_a_run_of_the_terminal_is_seen_while_it_runs_and_can_be_resumed(
    client, run, jobs, finished
):
    (run / "metrics.json").unlink()
    with RunFolder(run).locked():
        assert "started at a terminal" in text_of(client.get("/run?at=runs/first"))
    assert "oncofed train --out runs/first" in text_of(client.get("/run?at=runs/first"))
    page = once_idle(client, jobs, client.post("/run?at=runs/first"))
    assert f"{finished[1]['test']['auc']:.2f}" in text_of(page)


def test_a_model_is_tested_on_other_data(client, root, run, jobs):
    class_folders(root / "other", seed=9, benign=6, malignant=6)
    reply = client.post("/run/evaluate?at=runs/first", data={"labelled": "other"})
    (evaluation,) = re.findall(
        r">(runs/first/evaluations/[^<]*)", once_idle(client, jobs, reply).text
    )
    assert len(rows_of(root / evaluation / "predictions.csv")) == 12
    assert "On other data other: AUC" in text_of(client.get("/run/model?at=runs/first"))


def test_runs_are_found_by_their_words_and_a_damaged_one_hides_no_other(client, root, run):
    (shutil.copytree(run, root / "runs/second") / "metrics.json").write_text("{")
    assert "is damaged" in text_of(client.get("/run?at=runs/second"))
    for words, names in {"": 2, "NORTH finished": 1, "damaged": 1, "colon": 0}.items():
        assert client.get("/runs", params={"find": words}).text.count('href="/run?') == names
    assert "Tick exactly two" in client.get("/compare?run=runs/first").text


def test_further_outcomes_never_take_the_place_of_the_folders_classes(client, root, jobs):
    class_folders(root / "images", benign=6, malignant=6)
    page = once_idle(client, jobs, client.post("/browse", data={"one": "images"}))
    asked = fields_of(page) | {"action": "train", "further_outcomes": "TP53"}
    assert "must all be columns" in text_of(client.post(page.url, data=asked))
    other = TestClient(create_app(Workspace(root.parent), jobs, "t"), str(client.base_url))
    assert other.get(f"{page.url}&token=t").status_code == 404
    refused = client.post("/browse", data={"elsewhere": "~no-such-user"})
    assert "does not exist" in refused.text and 'value="~no-such-user"' in refused.text


@pytest.mark.parametrize(
    ("cells", "call"),
    [({"probability": "0.91234"}, "positive"), ({"probability_1": "0.91234"}, "1")],
)
def test_a_class_that_is_named_1_is_not_called_positive(cells, call):
    scores = ScoredRow({"path": "a.png", "predicted": "1"} | cells).scores
    assert list(scores.values()) == [call, "0.912"]


def test_a_second_start_of_a_running_command_starts_nothing(root, jobs):
    order = Order(kind="serve", subject="one", words=["ui", "--port", "0"], directory=str(root))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(root))
        job = jobs.start(order)
    try:
        assert jobs.start(order).order.process == job.order.process
    finally:
        job.stop()
    assert jobs.of("serve", "one").state == "stopped"


@pytest.fixture
def site(root):
    if os.name != "posix":
        pytest.skip("FLARE")
    identities.request(root / "site", "north")
    return root / "site"


def test_an_officer_declines_a_study_under_their_name(client, site):
    proposal = Proposal(digest="0", description="Title: <i>x</i>\n  - sums", scope=None, roster={})
    Proposals(site)._write("study-1", proposal)
    address = "/site/study?at=site&study=study-1"
    assert "<i>x</i>" in text_of(client.get(address))
    assert client.post(address, data={"action": "decline"}).status_code == 400
    assert client.post(address, data={"by": "The officer"}).status_code == 400
    policy = fields_of(client.get("/site/policy?at=site")) | {"hold_studies": "false"}
    assert "approve study-1 unread" in text_of(client.post("/site/policy?at=site", data=policy))
    assert stored_policy(site).hold_studies and not Proposals(site).get("study-1").decisions
    reply = client.post(address, data={"action": "decline", "by": "-The officer"})
    assert "federation review site --decline study-1" in text_of(reply)
    (decision,) = Proposals(site).get("study-1").decisions
    assert (decision.verdict, decision.by) == ("declined", "-The officer")


def test_the_policy_changes_only_where_the_officer_changed_its_form(client, site):
    old_page = fields_of(client.get("/site/policy?at=site"))
    client.post("/site/policy?at=site", data=old_page | {"epsilon_cap": "6"})
    client.post("/site/policy?at=site", data=old_page | {"min_class_images": "8"})
    assert (stored_policy(site).epsilon_cap, stored_policy(site).min_class_images) == (6, 8)
    shown = fields_of(client.get("/site/policy?at=site"))
    refused = client.post("/site/policy?at=site", data=shown | {"allow_exact": "true"})
    assert refused.status_code == 400 and not stored_policy(site).allow_exact
    client.post("/site/policy?at=site", data=shown | {"epsilon_cap": ""})
    assert (stored_policy(site).epsilon_cap, stored_policy(site).min_class_images) == (None, 8)


def test_a_coordinator_sees_which_site_disagrees_and_removes_it(client, root, site):
    identities.create(home := CoordinatorFolder(root / "fed"), "127.0.0.1", 8002)
    identities.approve(home, site / "north.request")
    sites = {"north": {"counts": {"a": 41, "b": 17}, "agreement": "reversed"}}
    stored = {"kind": "inspection", "study": "s", "epsilon": 3, "noun": "patient", "sites": sites}
    stored |= {"features": None, "alarms": ["north disagrees."], "warnings": []}
    formats.INSPECTION.write(home.path / "inspections/inspection-1/inspection.json", stored)
    page = text_of(client.get("/federation?at=fed"))
    assert "north 58 41 17 LABELS SEEM SWAPPED" in page and "never seen" in page
    assert "for good?" in text_of(client.get("/federation/remove?at=fed&name=north"))
    assert home.members == ["north"]
    client.post("/federation/remove?at=fed&name=north")
    assert json.loads((home.path / "federation.json").read_bytes())["removed"] == ["north"]


@pytest.mark.parametrize(
    ("place", "lands_on"), [("site", "/site"), ("fed", "/federation"), ("runs/first", "/run")]
)
def test_a_console_on_a_site_a_federation_or_a_run_shows_it_with_links_that_work(
    root, jobs, site, run, place, lands_on
):
    identities.create(CoordinatorFolder(root / "fed"), "127.0.0.1", 8002)
    client = TestClient(create_app(Workspace(root / place), jobs, "t"), "http://127.0.0.1:8765")
    page = client.get("/?token=t")
    assert page.url.path == lands_on
    links = set(re.findall(r'href="(/[^"]*)"', page.text))
    assert {client.get(html.unescape(link)).status_code for link in links} == {200}
