"""Measures what a real consortium's studies cost, and how far their checks can be trusted.

    python benchmarks/consortium.py DATA WORK [cost] [alarms] [honesty]

DATA holds tcga-lung/, tcga-kidney/ and skin/. `cost` runs FLARE over loopback, so run it on an idle
machine. The others run each site's agent in this process, and go on from what WORK holds.
"""

import argparse
import csv
import json
import logging
import re
import shutil
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import oncofed
from oncofed.base.process import set_up_process
from oncofed.deploy import delivery
from oncofed.deploy.agent import Agent
from oncofed.deploy.desk import Desk
from oncofed.deploy.flare.mail import MailLink
from oncofed.deploy.flare.rehearse import set_up, started
from oncofed.deploy.real_inspection import inspect_sites
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.deploy.real_study import study_for_sites
from oncofed.deploy.settings import SiteSettings
from oncofed.runs.folder import RunFolder
from oncofed.study.given import GivenSettings

CLASSES = {"tcga-lung": ("LUAD", "LUSC"), "tcga-kidney": ("CCRCC", "PRCC", "CHRCC"), "skin": ()}
POLICY = {"allow_exact": True, "hold_studies": False, "threads": 1, "find_copies": False}
DESIGNS = (1, {}), (5, {"folds": 5})
TIMED = {
    "No flags": {},
    "--exact --rounds 0": {"exact": True, "rounds": 0},
    "--exact": {"exact": True},
}
TURNS, TRIALS = 3, 20
ALARMS = "reversed", "foreign"
FEDERATIONS = (
    ("tcga-lung", 4),
    ("tcga-kidney", 4),
    ("tcga-lung", 41),
    ("tcga-kidney", 35),
    ("skin", 4),
)


def sites_of(folder):
    """Returns each site's rows, the largest site first."""
    with (folder / "labels.csv").open(newline="", encoding="utf-8") as file:
        rows = [row | {"path": str(folder / row["path"])} for row in csv.DictReader(file)]
    sizes = Counter(row["site"] for row in rows)
    return [[row for row in rows if row["site"] == site] for site, _ in sizes.most_common()]


def tables_of(sites, work):
    tables = {f"site-{n}": work / f"data/site-{n}/labels.csv" for n in range(len(sites))}
    for table, rows in zip(tables.values(), sites, strict=True):
        table.parent.mkdir(parents=True, exist_ok=True)
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["path", "label", "patient"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
    return tables


def study_of(link, **flags):
    return study_for_sites(GivenSettings({"recipe": "robust"} | flags, {}), len(link.members))


def train(link, out, **flags):
    return train_on_real_sites(study_of(link, **flags), RunFolder(out), link, no_report)


def no_report(folder):
    (folder / "report.html").touch()


class InProcess:
    """A link to sites that answer one after another, at once, and write no report."""

    def __init__(self, sites, work, classes):
        shutil.rmtree(work, ignore_errors=True)
        self.settings = SiteSettings(classes=classes, report_images=False, **POLICY)
        self.tables, self._replies = tables_of(sites, work), {}
        self.members, self.keys = list(self.tables), {}
        self._agents = {
            name: Agent(name, work / name, table, self.settings, no_report)
            for name, table in self.tables.items()
        }

    def post(self, message, sites):
        with (
            patch("oncofed.deploy.guards.pacing.sleep"),
            patch("oncofed.deploy.agent.score_in_background"),
        ):
            self._replies |= {site: self._agents[site].answer(message) for site in sites}

    def poll(self):
        return set(self._replies), set()

    def take(self, site, most_bytes):
        return self._replies[site] if len(self._replies[site]) <= most_bytes else None

    def withdraw(self):
        self._replies = {}


def stored(path, compute):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def cost(data, work):
    """One fit and five folds take turns, at the four largest sites of tcga-lung."""
    shutil.rmtree(work, ignore_errors=True)
    tables, classes = tables_of(sites_of(data / "tcga-lung")[:4], work), CLASSES["tcga-lung"]
    home, sites = set_up(work, list(tables))
    flags = "--classes", ",".join(classes), "--allow-exact", "--no-hold-studies", "--threads", 1
    with ExitStack() as stack:
        stack.enter_context(started(home.path, "serve"))
        for site in sites:
            stack.enter_context(started(site, "join", tables[site.name], *flags))
        while len((home.status() or {}).get("ready", [])) < len(sites):
            time.sleep(0.5)

        def measured(name, **settings):
            begun = time.perf_counter()
            train(MailLink(home), work / name, classes=classes, **settings)
            seconds = time.perf_counter() - begun
            while any(work.glob("sites/*/runs/*/joint/.undrawn")):  # or that slows the next run
                time.sleep(0.2)
            log = (sites[0] / "messages.log").read_text().replace(",", "")
            sizes = re.findall(rf"  {name}-.*received (\d+) bytes sent (\d+) bytes", log)
            return [seconds, *np.array(sizes, int).sum(axis=0) / 1e6]

        measured("warm-up", exact=True, rounds=0)
        yield "Study | One fit | Five folds | Ratio | A site's MB in and out, for each"
        for number, (title, settings) in enumerate(TIMED.items()):
            turns = [
                [measured(f"s{number}t{turn}f{k}", **settings | folds) for k, folds in DESIGNS]
                for turn in range(TURNS)
            ]
            one, five = np.median(turns, axis=0)
            yield (
                f"{title} | {one[0]:.1f} s | {five[0]:.1f} s | {five[0] / one[0]:.2f} | "
                f"{one[1]:.2f}, {one[2]:.2f} | {five[1]:.2f}, {five[2]:.2f}"
            )


def swapped(rows, classes, _):
    one, other = classes[:2] or ("benign", "malignant")
    return [r | {"label": {one: other, other: one}.get(r["label"], r["label"])} for r in rows]


def of_another_encoder(rows, _, work):
    """Stands in for the same network trained from another seed, by shuffling the features."""
    work.mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(rows):
        tiles = torch.load(row["path"], weights_only=True)
        order = np.random.default_rng(0).permutation(tiles.shape[1])
        torch.save(tiles[:, order].clone(), work / f"{number}.pt")
    return [row | {"path": str(work / f"{number}.pt")} for number, row in enumerate(rows)]


def verdicts_of(sites, work, classes, check):
    link = InProcess(sites, work, classes)
    # Only skin has no named classes, and only skin needs an encoder, which the recipe chooses.
    task = {"classes": classes} if classes else {"recipe": "auto"}
    if check == "private training":
        results = train(link, work / "run", folds=5, allow_few_patients=True, **task)
        return [results.history[0].agreement.get(site, "unclear") for site in link.members]
    flags = {"rounds": 0, "batchnorm": "frozen", "exact": check == "exact"}
    study = study_of(link, **task, **flags)
    inspection = inspect_sites(study, RunFolder(work / "run"), link, Desk())
    return [site.agreement for site in inspection.sites.values()]


def alarms(data, work):
    """Each of the four largest sites is spoilt in turn. All studies are masked."""
    yield "Data | Sites | Check | False alarms | Swapped, named | Another encoder, named | Others"
    for name, size in FEDERATIONS:
        sites, classes = sites_of(data / name)[:size], CLASSES[name]
        for check in ("exact", "private inspection", "private training"):

            def trial(key, spoil=None, place=0, sites=sites, classes=classes, check=check, n=name):
                def compute():
                    changed = list(sites)
                    if spoil:
                        changed[place] = spoil(sites[place], classes, work / "features")
                    return verdicts_of(changed, work / "trial", classes, check)

                return stored(work / f"{n} {len(sites)} {check} {key}.json", compute)

            repeats = 1 if check == "exact" else TRIALS // 2 if size == 4 and classes else TURNS
            clean = [verdict for n in range(repeats) for verdict in trial(f"clean {n}")]
            cells, others = [f"{sum(v in ALARMS for v in clean)} of {len(clean)}"], []
            for spoil, verdict in ((swapped, "reversed"), (of_another_encoder, "foreign")):
                places = range(4 if classes or spoil is swapped else 0)
                trials = [trial(f"{verdict} {place}", spoil, place) for place in places]
                named = sum(verdicts.pop(p) == verdict for p, verdicts in enumerate(trials))
                cells.append(f"{named} of {len(trials)}")
                others += [verdict for verdicts in trials for verdict in verdicts]
            cells.append(f"{sum(v in ALARMS for v in others)} of {len(others)}")
            yield " | ".join([name, str(len(sites)), check, *cells])


def honesty(data, work):
    """Sets a private cross-validation against its own final model's AUC on fresh patients.

    Those are a quarter of each of the eight largest sites of tcga-lung, drawn anew in each trial.
    """
    sites, classes = sites_of(data / "tcga-lung")[:8], CLASSES["tcga-lung"]

    def trial(seed):
        patients = sorted({row["patient"] for rows in sites for row in rows})
        fresh = set(np.random.default_rng(seed).permutation(patients)[: len(patients) // 4])
        place = work / "trial"
        link = InProcess(
            [[r for r in s if r["patient"] not in fresh] for s in sites], place, classes
        )
        joint = train(link, place / "run", classes=classes, folds=5, allow_few_patients=True)
        own = []
        for name, table in link.tables.items():
            delivery.score_pending(name, place / name, table, link.settings, no_report)
            own.append(json.loads(next(place.glob(f"{name}/runs/*/metrics.json")).read_bytes()))
        tables = tables_of(
            [[r for r in s if r["patient"] in fresh] for s in sites], place / "fresh"
        )
        later = oncofed.evaluate(place / "run", list(tables.values()), out=place / "later")
        sizes = [np.prod(np.sum(r["test"]["confusion"], axis=1)) for r in own]  # of their pairs
        within = np.average([r["test"]["auc"] or 0.5 for r in own], weights=sizes)
        return {
            "Joint, with noise": joint.test.auc,
            "Fresh patients": later["test"]["auc"],
            "Sites' own reports, within sites": within,
            "Fresh patients, within sites": later["within_site_auc"],
        }

    with patch("oncofed.api.draw_report", no_report):
        trials = [
            stored(work / f"{seed}.json", lambda seed=seed: trial(seed)) for seed in range(TRIALS)
        ]
    for name in trials[0]:
        aucs = [each[name] for each in trials]
        error = statistics.stdev(aucs) / len(aucs) ** 0.5
        yield f"{name}: mean AUC {statistics.mean(aucs):.3f} ± {error:.3f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parts = {part.__name__: part for part in (cost, alarms, honesty)}
    parser.add_argument("parts", nargs="*", default=parts)
    arguments = parser.parse_args()
    set_up_process()
    logging.getLogger("oncofed").setLevel(logging.ERROR)
    for part in arguments.parts:
        for line in parts[part](arguments.data.resolve(), arguments.work.resolve() / part):
            print(line, flush=True)


if __name__ == "__main__":
    main()
