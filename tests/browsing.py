"""Drives the console in Chromium. With ONCOFED_SCREENSHOTS, each page is saved in that folder."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
from making import command, stopped_after
from playwright.sync_api import expect, sync_playwright

from oncofed.console.jobs import Jobs

PATIENCE = 300_000  # milliseconds, which only keep a broken test from hanging
NARROW, WIDE = {"width": 360, "height": 700}, {"width": 1100, "height": 800}
UNNAMED = """[...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
    .filter((field) => !field.labels.length && !field.ariaLabel).map((field) => field.name)"""
expect.set_options(PATIENCE)


@contextmanager
def console(folder, state):
    """Yields the address that `oncofed ui` prints."""
    environment = os.environ | {"XDG_STATE_HOME": str(state)}
    words = command("ui", folder, port=0)
    with stopped_after(subprocess.Popen(words, stdout=subprocess.PIPE, env=environment)) as server:
        yield next(filter(None, (re.search(rb"http://\S+", x) for x in server.stdout)))[0].decode()


@contextmanager
def browser(state):
    """Yields a page. Its faults, and requests to any other host, fail the test."""
    faults = []
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = chromium.new_page(viewport=WIDE)
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        page.on("response", lambda reply: reply.status >= 500 and faults.append(reply.url))
        is_ours = re.compile(r"http://127\.0\.0\.1:|data:").match
        page.on("request", lambda request: is_ours(request.url) or faults.append(request.url))
        try:
            yield page
        finally:
            chromium.close()
            for job in Jobs(state / "oncofed/jobs").all():
                if job.state == "running":
                    psutil.Process(job.order.process).terminate()
    assert not faults


def look(page, name):
    """Checks that the page fits a telephone, and that a screen reader can name every field."""
    assert page.locator("h1").count() == 1 and not page.evaluate(UNNAMED)
    for size, suffix in ((NARROW, "-narrow"), (WIDE, "")):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        if folder := os.environ.get("ONCOFED_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}{suffix}.png"), full_page=True)


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def follow(page, name):
    press(page, name, "link")


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def fill(page, **values):
    """Fills in fields by their settings' names, and first unfolds any that is folded away."""
    for name, value in values.items():
        field = page.locator(f"#field-{name}")
        for folded in page.locator("details").filter(has=field).all():
            if folded.get_attribute("open") is None:
                folded.locator("summary").first.click()
        is_a_list = field.evaluate("(field) => field.tagName") == "SELECT"
        (field.select_option if is_a_list else field.fill)(
            str(value).lower() if is_a_list else str(value)
        )


def has_loaded(images):
    images.first.scroll_into_view_if_needed()
    expect(images.first).to_have_js_property("complete", True)
    return images.first.evaluate("(image) => image.naturalWidth") > 0
