import html
import json
import os
import re
import shutil
import subprocess

import pytest
from making import TINY, class_folders, rows_of

import oncofed
from oncofed.api import draw_report
from oncofed.runs.folder import RunFolder

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
needs_chromium = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="no Chromium")
PROBE = """<iframe src="report.html" style="width: %dpx; height: 800px" onload="
  const page = this.contentDocument;
  document.body.textContent = JSON.stringify({
    text: page.body.innerText,
    images: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    injected: page.querySelectorAll('script, u').length,
  })"></iframe>"""


def in_chromium(run, folder, width):
    """What a browser makes of the report, copied away from its folder."""
    shutil.copy(run / "report.html", folder)
    (folder / "probe.html").write_text(PROBE % width)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        CHROMIUM,
        *flags.split(),
        f"--user-data-dir={folder}/profile",
        (folder / "probe.html").as_uri(),
    ]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


@needs_chromium
@pytest.mark.parametrize("width", [1200, 390])
def test_the_page_stands_alone_and_opens_with_the_answer(finished, tmp_path, width):
    run, metrics = finished
    page, test = in_chromium(run, tmp_path, width), metrics["test"]
    assert len(page["images"]) == 8 + len(metrics["cases"]) > 8 and all(page["images"])
    assert page["overflow"] == 0
    assert f"found {test['tp']} of {test['tp'] + test['fn']} cancer images" in page["text"][:250]
    for expected in (
        f"{test['auc']:.3f}",
        "north",
        "worth joining",
        "not a medical device",
        "test_resnet",
    ):
        assert expected in page["text"]
    assert "Synthetic" not in page["text"]


@needs_chromium
def test_a_name_stays_text_and_a_collapse_is_said_first(tmp_path):
    name = "=1+1 <u>$\\bad{$ 病院"
    site = class_folders(tmp_path / name, benign=20)
    oncofed.train(site, out=tmp_path / "run", **TINY | {"recipe": "paper", "lr": 0.01})
    page = in_chromium(tmp_path / "run", tmp_path, 1200)
    assert name in page["text"] and not page["injected"] and all(page["images"])
    assert 'CALLS EVERY IMAGE "NEGATIVE"' in page["text"][:200]
    assert rows_of(tmp_path / "run/tables/sites.csv")[0]["Site"] == f"'{name}"
    assert rows_of(tmp_path / "run/predictions.csv")[0]["site"] == f"'{name}"


def test_the_report_is_drawn_again_from_the_folder_with_its_tables_and_figures(finished, tmp_path):
    run, metrics = finished
    for name in ("metrics.json", "predictions.csv"):
        shutil.copy(run / name, tmp_path)
    shutil.copytree(run / "pictures", tmp_path / "pictures")
    assert draw_report(RunFolder(tmp_path)).read_bytes() == (run / "report.html").read_bytes()
    assert (tmp_path / "figures/roc.pdf").read_bytes().startswith(b"%PDF")
    pooled = rows_of(tmp_path / "tables/sites.csv")[-1]
    assert [float(pooled[f"AUC {end}"]) for end in ("low", "high")] == metrics["intervals"]["auc"]
