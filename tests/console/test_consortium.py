"""A coordinator and three sites, each with a console of their own, on a real loopback server."""

import json
from contextlib import ExitStack

import pytest
from browsing import browser, console, fill, follow, look, press, shows
from making import free_port
from playwright.sync_api import expect
from slides import bag_table

from oncofed.deploy.guards.review import Proposals
from oncofed.privacy.identity import Keys

pytestmark = pytest.mark.servers
SITES = "north", "south", "west"
TITLE = "Subtypes <b>first</b>"


def test_three_officers_approve_a_study_that_then_finishes(tmp_path):
    for seed, name in enumerate(("coordinator", *SITES)):
        (tmp_path / name).mkdir()
        if name in SITES:
            bag_table(tmp_path / name / "slides", (60, 60), seed, names=("benign", "malignant"))
    with browser(tmp_path) as page, ExitStack() as stack:
        consoles = {
            name: stack.enter_context(console(tmp_path / name, tmp_path))
            for name in ("coordinator", *SITES)
        }

        def visit(name):
            page.goto(consoles[name])
            follow(page, "federation" if name == "coordinator" else "site")

        page.goto(consoles["coordinator"])
        follow(page, "Coordinate a federation")
        fill(page, host="not a host", port=(port := free_port()))
        press(page, "Make the federation")
        expect(page.locator("#field-host-help")).to_contain_text("is not a host name")
        expect(page.locator("#field-port")).to_have_value(str(port))
        look(page, "new-federation")
        fill(page, host="127.0.0.1")
        press(page, "Make the federation")
        shows(page, "once some sites have joined")
        look(page, "federation-empty")
        invitations = {}
        for name in SITES:
            fill(page, name=name)
            press(page, "Invite this site")
            with page.expect_download() as download:
                follow(page, f"Download the invitation of {name}")
            invitations[name] = download.value.path()
        look(page, "federation-invited")

        for name in SITES:
            page.goto(consoles[name])
            follow(page, "Join as a hospital")
            page.get_by_label("Invitation", exact=True).set_input_files(invitations[name])
            if name == "north":  # a refusal keeps the uploaded file
                press(page, "Join")
                expect(page.locator("#field-images-help")).to_contain_text("needed")
                look(page, "join")
            fill(page, images="slides")
            press(page, "Join")
            shows(page, "No study has come yet")
        look(page, "site-empty")

        visit("coordinator")
        expect(page.locator("#sites .good")).to_have_count(3)
        follow(page, "Write a study")
        fill(page, title=TITLE, purpose="To try the console", epsilon=8)
        expect(page.locator("#preview")).to_contain_text("ε = 8")
        look(page, "study")
        press(page, "Propose the study")
        shows(page, "awaits approval at north, south and west")
        look(page, "study-held")

        codes = set()
        for name in SITES:
            visit(name)
            shows(page, TITLE)
            look(page, "site-waiting")
            follow(page, "Read and decide")
            shows(page, "ε = 8")
            codes.add(page.locator("#code").inner_text())
            assert len(codes) == 1
            fill(page, by=f"The officer of {name}", code="AAAAA")
            if name == "north":
                press(page, "Approve")
                expect(page.locator("#field-code-help")).to_contain_text("nothing was approved")
                look(page, "review")
            fill(page, code=min(codes))
            press(page, "Approve")
            shows(page, "No study awaits")
            if name == "south":
                visit("coordinator")
                expect(page.locator("#studies")).to_contain_text("awaiting approval at west")
                look(page, "federation")

        visit("coordinator")
        follow(page, TITLE)
        follow(page, "Read the report")
        shows(page, "Settings")
        visit("north")
        follow(page, "See the results")
        shows(page, "Read the report")
        look(page, "site-results")
        visit("north")
        follow(page, "What has left")
        shows(page, "ε = 8")
        shows(page, "sent")
        look(page, "site-sent")
        follow(page, "Health")
        shows(page, "slides with cancer")
        look(page, "site-health")

        follow(page, "Policy")
        fill(page, epsilon_cap=9)
        press(page, "Store the policy")
        shows(page, "Done")
        look(page, "site-policy")
        visit("coordinator")
        follow(page, "Write a study")
        press(page, "Only check that the data agree")
        expect(page.locator("#studies")).to_contain_text("refused by north")
        look(page, "federation-refused")

        follow(page, "Write a study")
        fill(page, epsilon=1)
        press(page, "Only check that the data agree")
        for name in SITES:
            visit(name)
            follow(page, "Read and decide")
            fill(page, by=f"The officer of {name}")
            press(page, "Approve")
            shows(page, "No study awaits")
        visit("coordinator")
        expect(page.get_by_role("region", name="Each site's patients")).to_contain_text("west")
        look(page, "federation-checked")

    results = json.loads((tmp_path / "coordinator/runs/study/metrics.json").read_bytes())
    assert list(results["sites"]) == list(SITES) and results["privacy"]["shared_noise"]
    for name in SITES:
        first = next(iter(Proposals(site := tmp_path / name / "site").all().values()))
        assert [decision.by for decision in first.decisions] == [f"The officer of {name}"]
        assert set(Keys(site).confirmed.keys) == set(SITES)
