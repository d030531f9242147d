"""A researcher's way from data to a report and new scores, in a browser, against real runs."""

import json
import shutil

import pytest
from browsing import browser, console, fill, follow, has_loaded, look, press, shows
from making import TINY, clinic, rows_of, until
from playwright.sync_api import expect

pytestmark = pytest.mark.servers
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def folder(tmp_path):
    """Holds a table whose label and site columns cannot be guessed, and a site named in markup."""
    table = clinic(tmp_path / "work/clinic", patients=40)
    text = table.read_text("utf-8").replace("label", "biopsy").replace(",B", f",{MARKUP}")
    table.write_text(text.replace(",old", ",A"))
    return tmp_path / "work"


def test_a_run_goes_from_picked_columns_to_its_mistakes_and_outlives_the_console(folder, tmp_path):
    state, run = tmp_path / "state", folder / "runs/clinic"
    with browser(state) as page:
        with console(folder, state) as address:
            page.goto(address)
            assert "token" not in page.url
            look(page, "home")
            page.get_by_role("button", name="Use clinic").focus()
            page.keyboard.press("Enter")
            shows(page, "compared with the others")
            look(page, "data-busy")
            expect(page.locator("#field-label_column")).to_have_attribute("aria-invalid", "true")
            look(page, "data-failed")
            fill(page, label_column="biopsy", site_column="scanner")
            press(page, "Read the data again")
            shows(page, "It will take about")
            shows(page, MARKUP)
            assert has_loaded(page.locator(".thumbnails img"))
            look(page, "data")

            fill(page, **TINY | {"find_copies": "", "rounds": "many", "folds": 2, "baselines": ""})
            press(page, "Start training")
            expect(page.locator("#field-rounds-help")).to_contain_text("valid integer")
            expect(page.locator("#field-model")).to_have_value("test_resnet")
            look(page, "data-refused")
            fill(page, rounds=2)
            expect(page.locator("#preview")).to_contain_text("--rounds 2")
            press(page, "Start training")
            shows(page, "so far")
            look(page, "run-busy")
            press(page, "Stop")
            shows(page, "It was stopped")
            look(page, "run-stopped")
            press(page, "Resume")
            shows(page, "so far")
        expect(page.locator("#lost")).to_be_visible()
        until((run / "report.html").exists)

        with console(folder, state) as address:
            page.goto(address)
            follow(page, "runs/clinic")
            results = json.loads((run / "metrics.json").read_bytes())
            assert set(results["sites"]) == {"A", MARKUP} and len(results["folds"]) == 2
            shows(page, f"{results['test']['auc']:.2f}")
            look(page, "run")
            follow(page, "Read the report")
            shows(page, "Settings")
            page.go_back()
            follow(page, "Look through its mistakes")
            shows(page, f"{results['test']['fp'] + results['test']['fn']} wrong calls")
            assert has_loaded(page.locator(".gallery img"))
            look(page, "mistakes")
            page.go_back()
            follow(page, "About the model")
            shows(page, "32 × 32 pixels")
            look(page, "model")
            page.go_back()

            follow(page, "Score new images")
            fill(page, images="clinc")
            press(page, "Score them")
            expect(page.locator("#field-images-help")).to_contain_text("does not exist")
            look(page, "score-refused")
            fill(page, images="clinic")
            press(page, "Score them")
            with page.expect_download() as download:
                follow(page, "Download the table")
            assert len(rows_of(download.value.path())) == 160
            assert has_loaded(page.locator(".gallery img"))
            look(page, "scores")

            shutil.copytree(run, folder / "runs/copy")
            follow(page, "Runs")
            for box in page.get_by_role("checkbox").all():
                box.check()
            look(page, "runs")
            press(page, "Compare the two ticked runs")
            shows(page, "Neither is clearly better")
            look(page, "compare")


def test_an_empty_folder_offers_the_demo_and_a_failed_run_says_why(tmp_path, monkeypatch):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no-weights"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with browser(tmp_path) as page, console(folder, tmp_path) as address:
        page.goto(address)
        look(page, "home-empty")
        follow(page, "Runs")
        look(page, "runs-empty")
        follow(page, "oncofed")
        press(page, "Run the demo")
        expect(page.get_by_role("alert").filter(has_text="weights")).to_be_visible()
        look(page, "run-failed")
        assert (folder / "runs/demo/synthetic-data").is_dir()
