"""Measures real federations on FLARE, over loopback. Run it on an idle machine.

python benchmarks/federation.py DATA/colon [equality] [overhead] [masks] [thirty] [traffic] [soak]
"""

import argparse
import re
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
from safetensors.torch import load_file

import oncofed.api
from oncofed.base.process import set_up_process
from oncofed.deploy.agent import Agent
from oncofed.deploy.flare.mail import MailLink
from oncofed.deploy.flare.rehearse import set_up, started
from oncofed.deploy.messages import decode_query
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.deploy.settings import SiteSettings
from oncofed.runs import fit as rounds
from oncofed.runs.folder import RunFolder
from oncofed.study.grids import DEFAULT_METHODS

OWN = {"threads": 1, "find_copies": False}
MANY_SITES, SOAK_SITES, SOAK_ROUNDS = 30, 10, (10, 50, 100)
QUICK = {
    "model": "mobilenet_v2",
    "weights": "none",
    "recipe": "paper",
    "image_size": 32,
    "rounds": 7,
}


def hospitals(colon, work, sites, size):
    folders = [work / f"data/site-{number}" for number in range(sites)]
    for source, name in (("colon_aca", "cancer"), ("colon_n", "benign")):
        images = sorted((colon / source).iterdir())[: sites * size // 2]
        for number, image in enumerate(images):
            (folders[number % sites] / name).mkdir(parents=True, exist_ok=True)
            shutil.copy(image, folders[number % sites] / name)
    return folders


@contextmanager
def federation(work, data):
    """Yields a function that trains, the sites' folders, and the processes."""
    home, sites = set_up(work, [folder.name for folder in data])
    flags = "--threads", 1, "--no-find-copies", "--min-class-images", 0, "--no-report-images"
    flags += "--allow-exact", "--no-hold-studies"
    with ExitStack() as stack:
        processes = [stack.enter_context(started(home.path, "serve"))]
        for site, folder in zip(sites, data, strict=True):
            processes.append(stack.enter_context(started(site, "join", folder, *flags)))
        while len((home.status() or {}).get("ready", [])) < len(sites):
            assert all(process.poll() is None for process in processes)
            time.sleep(0.5)

        def train(name, **settings):
            study = oncofed.Study(**OWN, **settings)
            return train_on_real_sites(
                study, RunFolder(work / name), MailLink(home), lambda _: None
            ).stored()

        yield train, sites, [psutil.Process(process.pid) for process in processes]


def equality(colon, work):
    data, oncofed.api.draw_report = hospitals(colon, work, 2, 30), lambda _: None
    with federation(work, data) as (train, _, _):
        for recipe in ("robust", "paper"):
            for method in DEFAULT_METHODS:
                settings = {"method": method, "recipe": recipe, "rounds": 2, "keep": "last"}
                settings |= {"image_size": 64, "batch_size": 8}
                train(real := f"{recipe}-{method}", **settings)
                oncofed.train(
                    data, out=work / f"{real}-simulated", **OWN, **{"recipe": "robust"} | settings
                )
                one, other = (
                    load_file(work / f"{real}{end}/model.safetensors") for end in ("", "-simulated")
                )
                gap = max(float((one[name] - other[name]).abs().max()) for name in one)
                yield f"{recipe}, {method}: the weights differ by at most {gap:g}"


def overhead(colon, work):
    """Three sites share two cores here, so the slowest site's own time is what training cost."""
    with federation(work, hospitals(colon, work, 3, 20)) as (train, sites, _):
        for method in ("fedavg", "scaffold"):
            settings = {"model": "mobilenet_v2", "weights": "none", "recipe": "paper", "rounds": 6}
            history = train(method, method=method, **settings)["history"]
            logs = [(site / "messages.log").read_text() for site in sites]
            # A site that first asks for tensors it lacks logs a round twice. The last one trained.
            line = rf"{method}-\w+  Train round (\d+):.* in (\S+) s"
            training = [dict(re.findall(line, log)).values() for log in logs]
            beyond = [
                record["seconds"] - max(map(float, seconds))
                for record, *seconds in zip(history, *training, strict=True)
            ]
            yield (
                f"MobileNetV2, {method}: a round takes {statistics.median(beyond):.2f} s beyond "
                f"its training (at most {max(beyond):.2f} s), validation included"
            )


def masks(colon, work):
    """Plain and masked runs take turns. Tiny images keep training's own noise out of the gap."""
    seconds = {False: [], True: []}
    with federation(work, hospitals(colon, work, 3, 20)) as (train, _, _):
        for turn in range(4):
            is_masked = bool(turn % 2)
            history = train(f"run-{turn}", secure_aggregation=is_masked, **QUICK)["history"]
            seconds[is_masked] += [record["seconds"] for record in history[1:]]
    plain, masked = map(statistics.median, seconds.values())
    yield f"MobileNetV2, three sites: a round takes {plain:.2f} s, and {masked:.2f} s under masks"


class InTurn:
    """A link to sites that answer one after another, in this process, as thirty FLAREs would not
    fit in memory."""

    def __init__(self, work, data):
        self.members, self.seconds = [folder.name for folder in data], []
        policy = {"min_class_images": 0, "allow_exact": True, "hold_studies": False}
        own, self._agents, self.keys = SiteSettings(report_images=False, **policy, **OWN), {}, {}
        for folder in data:
            self._agents[folder.name] = Agent(
                folder.name, work / folder.name, folder, own, lambda _: None
            )
        self.withdraw()

    def post(self, message, sites):
        started = time.perf_counter()
        with patch("oncofed.deploy.agent.score_in_background"):  # which would take the cores
            self._replies |= {site: self._agents[site].answer(message) for site in sites}
        self.seconds.append((message, time.perf_counter() - started))

    def poll(self):
        return set(self._replies), set()

    def take(self, site, most_bytes):
        return self._replies[site] if len(self._replies[site]) <= most_bytes else None

    def withdraw(self):
        self._replies = {}


def thirty(colon, work):
    """The second round's work at each site, and the coordinator's, without any network."""
    data = hospitals(colon, work, MANY_SITES, 10)
    for is_masked in (False, True):
        link = InTurn(work, data)
        study = oncofed.Study(secure_aggregation=is_masked, **OWN, **QUICK | {"rounds": 2})
        whole = train_on_real_sites(
            study, RunFolder(work / f"{is_masked}"), link, lambda _: None
        ).history[1]
        queries = (decode_query(message).query for message, _ in link.seconds)
        kinds = [(type(query).__name__, getattr(query, "round", 0)) for query in queries]
        asked = link.seconds[kinds.index(("Train", 2)) : kinds.index(("Test", 0))]
        at_sites = sum(seconds for _, seconds in asked)
        yield (
            f"MobileNetV2, {MANY_SITES} sites, {'masked' if is_masked else 'plain'}: "
            f"{at_sites / MANY_SITES:.2f} s at each site, and "
            f"{whole.seconds - at_sites:.2f} s at the coordinator"
        )


def traffic(colon, work):
    """One round with ResNet-50, whose file is 94 MB, by the first site's own log."""
    with federation(work, hospitals(colon, work, 2, 30)) as (train, (site, _), _):
        for name, frozen in (("first", 3), ("again", 3), ("head-only", 5)):
            train(name, model="resnet50", image_size=64, rounds=1, frozen_stages=frozen)
            sizes = re.findall(
                rf"  {name}-.*received (\S+) bytes sent (\S+) bytes",
                (site / "messages.log").read_text().replace(",", ""),
            )
            received, sent = (sum(map(int, each)) / 1e6 for each in zip(*sizes, strict=True))
            yield f"{name}, {frozen} frozen stages: received {received:.0f} MB, sent {sent:.0f} MB"


def soak(colon, work):
    with federation(work, hospitals(colon, work, SOAK_SITES, 20)) as (train, _, (server, *sites)):
        save = rounds.save_state

        def megabytes(processes):
            return sum(process.memory_full_info().uss for process in processes) / 1e6

        def save_and_measure(path, state, *others):
            save(path, state, *others)
            if state.last.round in SOAK_ROUNDS:
                at_sites = [process for s in sites for process in (s, *s.children(recursive=True))]
                print(
                    f"round {state.last.round}: train {megabytes([psutil.Process()]):.0f} MB, "
                    f"serve {megabytes([server, *server.children(recursive=True)]):.0f} MB, "
                    f"each site {megabytes(at_sites) / len(sites):.0f} MB",
                    flush=True,
                )

        rounds.save_state = save_and_measure
        small = {"model": "test_resnet", "weights": "none", "image_size": 32, "recipe": "paper"}
        history = train("soak", method="scaffold", rounds=SOAK_ROUNDS[-1], **small)["history"]
        arrived = sum(len(record["sites"]) for record in history)
        yield f"{arrived} of {SOAK_SITES * SOAK_ROUNDS[-1]} updates arrived"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("colon", type=Path)
    parts = {part.__name__: part for part in (equality, overhead, masks, thirty, traffic, soak)}
    parser.add_argument("parts", nargs="*", default=parts)
    arguments = parser.parse_args()
    set_up_process()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as work:
            for line in parts[part](arguments.colon, Path(work)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
