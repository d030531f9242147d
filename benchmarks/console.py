"""Times the console's pages on a folder of many images, runs and sites. Run it on an idle machine.

    python benchmarks/console.py WORK

It makes that folder in WORK, once. See docs/performance.md.
"""

import argparse
import http.cookiejar
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode, urljoin

import cv2
import numpy as np
from quality import row_of

import oncofed
from oncofed.base.commands import words_of
from oncofed.base.files import write_csv
from oncofed.console.jobs import Jobs, Order
from oncofed.deploy.flare import identities
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.flare.register import Register

N_IMAGES, N_RUNS, N_SITES, N_TRAINED, N_STUDIES = 50_000, 500, 40, 1_600, 20
TINY = {"recipe": "robust", "model": "test_resnet", "weights": "none", "image_size": 32}
COLUMNS = "path", "label", "patient", "site"


def make_data(folder):
    (folder / "images").mkdir(parents=True)
    random, rows = np.random.default_rng(0), []
    for number in range(N_IMAGES):
        name, label = f"images/{number}.png", ("benign", "malignant")[number // N_SITES % 2]
        cv2.imwrite(str(folder / name), random.integers(256, size=(32, 32), dtype=np.uint8))
        rows.append((name, label, f"patient-{number}", f"site-{number % N_SITES}"))
    write_csv(folder / "labels.csv", COLUMNS, rows)
    write_csv(table := folder / ".some.csv", COLUMNS, rows[:N_TRAINED])
    return table


def make_folder(root):
    """Writes noise as images, copies of one real run's results, and a federation's records."""
    first = root / "runs/run-0"
    oncofed.train(make_data(root / "data"), out=first, rounds=1, find_copies=False, **TINY)
    for number in range(1, N_RUNS):
        (run := root / f"runs/run-{number}").mkdir()
        for name in (".oncofed.json", "metrics.json", "study.toml", "predictions.csv"):
            shutil.copy(first / name, run)
    identities.create(home := CoordinatorFolder(root / "federation"), "127.0.0.1", 8002)
    home.update(sites={f"site-{number}": "" for number in range(N_SITES)})
    for number in range(N_STUDIES):
        Register(home).open(f"study-{number}", "training", None, f"{first}{number}", home.members)


def inspected(root, jobs):
    """Returns the job that has read the images. That is `inspect`'s time, and not the console's."""
    words = [*words_of("inspect", "data", find_copies=False), "--json"]
    order = Order(
        kind="inspect", subject="data", words=words, directory=str(root), typed={"data": ["data"]}
    )
    return (jobs.of("inspect", "data") or jobs.start(order)).waited_for(3600)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work.absolute()
    os.environ["XDG_STATE_HOME"] = str(work)
    if not (root := work / "folder").exists():
        make_folder(root)
    job = inspected(root, Jobs.of_this_user())
    pages = {
        "The first page": "/",
        "The data, with its form": f"/data?job={job.id}",
        "A thumbnail": f"/data/thumbnail?job={job.id}&n=0",
        "The list of runs": "/runs",
        "A search of all runs": "/runs?find=finished",
        "One run": "/run?at=runs/run-0",
        "Its mistakes": "/run/mistakes?at=runs/run-0",
        "Two runs compared": "/compare?" + urlencode({"run": ["runs/run-0", "runs/run-1"]}, True),
        "The federation": "/federation?at=federation",
        "A study's cost": "/federation/study?at=federation",
    }
    command = [sys.executable, "-m", "oncofed", "ui", root, "--port", "0"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(filter(None, (re.search(r"http\S+", x) for x in server.stdout)))[0]
            print(f"It gave its address after {time.perf_counter() - began:.1f} s.")
            cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
            opener = urllib.request.build_opener(cookies)
            opener.open(address.replace("/?", "/console.css?")).close()
            print(row_of("Page", "First, in seconds", "Later"))
            for title, path in pages.items():
                first, *later = (seconds_for(opener, urljoin(address, path)) for _ in range(4))
                print(row_of(title, f"{first:.2f}", f"{statistics.median(later):.2f}"))
        finally:
            server.terminate()


def seconds_for(opener, url):
    began = time.perf_counter()
    with opener.open(url) as reply:
        reply.read()
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
