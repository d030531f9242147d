"""Sites and checks that the tests of real federations share."""

import json
from contextlib import suppress

import numpy as np
from making import DEVICE, TINY, rows_of, save, texture
from safetensors.torch import load_file
from slides import NAMES, write_features

from oncofed.deploy import messages
from oncofed.deploy.agent import Agent
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.real_sites import train_on_real_sites
from oncofed.deploy.real_study import study_for_sites
from oncofed.deploy.settings import SiteSettings
from oncofed.federation.coordinator.checkpoint import load_state
from oncofed.privacy.identity import KeyRoster, Keys
from oncofed.runs.folder import RunFolder
from oncofed.study.given import given_settings
from oncofed.study.schema import Study

MARKER = "Zq7marker"
OWN = {"threads": 1, "device": DEVICE, "find_copies": False, "min_class_images": 0}
OPEN = {"allow_exact": True, "hold_studies": False}  # the policy of a site that takes any study


def marked_sites(root, counts=((24, 16), (16, 6), (14, 6))):
    """Every file name and patient holds the marker. Two sites have so few cancers that the
    remainders of their splits carry over."""
    tables = []
    for seed, (name, (others, cancers)) in enumerate(zip("abcde", counts, strict=False)):
        lines = ["path,label,patient"]
        for number in range(others + cancers):
            is_cancer, file = number >= others, f"{MARKER}-{number}.png"
            save(root / name / file, texture([seed, number], blur=0.9 if is_cancer else 1.3))
            lines.append(f"{file},{int(is_cancer)},{MARKER}-{number // 2}")
        tables.append(root / name / "labels.csv")
        tables[-1].write_text("\n".join(lines))
    return tables


def no_report(folder):
    (folder / "report.html").write_text("</html>")


def confirm_roster(*sites):
    roster = KeyRoster({site.name: Keys(site).public_key for site in sites})
    for site in sites:
        Keys(site).confirm(roster)


class Direct:
    """A link to agents in this process.

    With `forgetful`, a new one answers each message, so nothing can rest on a site's memory.
    Its sites take any study unless told otherwise, or unless `usual` gives them no flags at all.
    """

    def __init__(
        self,
        tables,
        folder,
        change=lambda site, query, reply: reply,
        forgetful=False,
        usual=False,
        **own,
    ):
        self.tables = {(path if path.is_dir() else path.parent).name: path for path in tables}
        self.members, self.folder, self.change = list(self.tables), folder, change
        policy = OPEN | {"allow_exact": not own.get("epsilon_cap")}
        given = {n: OWN[n] for n in OWN.keys() - {"min_class_images"}} if usual else OWN | policy
        self.settings, self.replies, self.keys = SiteSettings(**given | own), {}, {}
        self.sent, self.received = [], []  # by the sites
        self.posted, self.trips = [], 0
        self.forgetful, self.agents = forgetful, {}

    def with_roster(self):
        confirm_roster(*(self.folder / site for site in self.members))
        return self

    def agent(self, site):
        if self.forgetful or site not in self.agents:
            place, table = self.folder / site, self.tables[site]
            self.agents[site] = Agent(site, place, table, self.settings, no_report)
        return self.agents[site]

    def post(self, message, sites):
        parts = messages.decode_batch(message)
        self.posted += parts or [message]
        self.trips += 1
        for site in sites:
            replies = [self.reply_to(site, part) for part in parts or [message]]
            self.replies[site] = messages.encode_batch(replies) if parts else replies[0]

    def reply_to(self, site, message):
        decoded = messages.decode_query(message)
        reply = self.change(site, decoded.query, self.agent(site).answer(message))
        self.sent.append((site, decoded.query, reply))
        self.received.append((site, decoded, len(message)))
        return reply

    def code_for(self, site, message):
        return messages.decode_reply(self.agent(site).answer(message)).code

    def poll(self):
        return set(self.replies), set()

    def take(self, site, most_bytes):
        return self.replies[site] if len(self.replies[site]) <= most_bytes else None

    def withdraw(self):
        self.replies = {}


def run(link, out, report=no_report, **settings):
    """A tiny study, which is exact and unmasked unless it says otherwise, as a simulation is."""
    plain = {"exact": "epsilon" not in settings, "secure_aggregation": False}
    plain |= {"allow_few_patients": True, "validation_share": 0.1, "test_share": 0.2}
    return run_as_given(link, out, report, **TINY | plain | settings)


def run_as_given(link, out, report=no_report, config=None, **settings):
    """As `oncofed federation train` with these flags alone."""
    given, folder = given_settings(config, settings, for_real_sites=True), RunFolder(out)
    sites = len(link.members) if link else 3
    study = study_for_sites(
        folder.with_proposed_recipe(given), sites, folder.definition("federation")
    )
    return train_on_real_sites(study, folder, link, report).stored()


def approve_all(*sites):
    for proposals in map(Proposals, sites):
        for name, proposal in proposals.all().items():
            if proposal.verdict == "waiting":
                proposals.decide(name, "approved", "a test")


def largest_gap(one, other):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (one, other))
    assert ours.keys() == theirs.keys()
    return max(float((ours[name] - theirs[name]).abs().max()) for name in ours)


def assert_memories_are_in_step(out, sites, metrics):
    """SCAFFOLD's c and FedDyn's h are the mean of every site's own, by its share of the images."""
    state = load_state(out / "checkpoint/coordinator.safetensors")
    own, sizes = [], []
    for site in sites:
        (path,) = site.glob(
            f"runs/{out.name}-*/checkpoint/round-{state.last.accepted[site.name]}.*"
        )
        own.append(load_file(path)["memory/head.weight"].numpy())
        sizes.append(sum(metrics["sites"][site.name]["counts"]["train"].values()))
    expected = state.memory["head.weight"].numpy()
    assert abs(expected).max() > 1e-7
    np.testing.assert_allclose(np.average(own, 0, sizes), expected, atol=1e-4 * abs(expected).max())


def holding_marker(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if MARKER.lower().encode() in path.read_bytes().lower()]


def showing_an_update(files, updates):
    """The files that hold part of any update in the clear, as floats or in fixed point."""
    patterns = []
    for update in updates:
        values = update["upload/delta/head.weight"].flatten()[:4]
        assert values.all()
        patterns += [own.numpy().tobytes() for own in (values, values.double())]
        patterns.append((values * 2**24).round().long().numpy().tobytes())
    assert patterns
    return [own for own in files if any(pattern in own for pattern in patterns)]


def encoded(query, run="run", sites=(), aim=None, **settings):
    header = messages.RunHeader.of(run, Study(**TINY | settings).with_aim(aim), sites=sites)
    return messages.encode_query(messages.QueryMessage(header, query))


def altered(table, folder, label=lambda row: row["label"], features=lambda matrix: matrix):
    """A copy of a site of feature files, with other labels or features."""
    rows = rows_of(table)
    for row in rows:
        write_features(folder / row["path"], features(np.load(table.with_name(row["path"]))))
    lines = [",".join((row | {"label": label(row)}).values()) for row in rows]
    (folder / table.name).write_text("\n".join([",".join(rows[0]), *lines]))
    return folder / table.name


def swapped(row):
    return NAMES[1 - NAMES.index(row["label"])]


def own_results(site, run="run"):
    """A site's own metrics.json of a run, and the rows of its predictions.csv."""
    (folder,) = site.glob(f"runs/{run}-*")
    return json.loads((folder / "metrics.json").read_bytes()), rows_of(folder / "predictions.csv")


class Interrupted(Direct):
    """Its coordinator dies after the sites have answered, at every few trips. So do the sites."""

    def post(self, message, sites):
        super().post(message, sites)
        if self.trips == self.dies_at:
            self.agents, self.replies = {}, {}
            raise KeyboardInterrupt

    def to_the_end(self, work, every):
        """Returns the work's result, and how many times it died."""
        for deaths in range(100):
            self.dies_at = self.trips + every + deaths
            with suppress(KeyboardInterrupt):
                return work(), deaths
        raise AssertionError("it never ends")
