"""The sites' side of the protocol, against a coordinator who asks anything in any order."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
import torch
from federations import confirm_roster
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from oncofed.base.tensors import Tensors
from oncofed.deploy.guards.journal import Journal, Release
from oncofed.deploy.guards.masking import Masker
from oncofed.deploy.messages import Attempt, SignedKey
from oncofed.federation.failures import RefusalError
from oncofed.privacy import masks
from oncofed.privacy.identity import Keys

NAMES = "abcd"
RELEASES = [
    Release("round-1", "one question", "one model", 1),
    Release("round-1", "another question", "another model", 1),
    Release("first test", "", "test", is_lasting=True),
    Release("second test", "", "test", is_lasting=True),
]


class Sites:
    """Every call finds a site that has just been restarted, with nothing but its disk."""

    def __init__(self, root, names=NAMES):
        self.root, self.values, self.draws = root, {}, count(1)
        confirm_roster(*(root / name for name in names))
        self.keys = {name: signed(self.masker(name).offer()) for name in names}

    def masker(self, site, run="run"):
        keys = Keys(self.root / site)
        return Masker(site, keys, keys.confirmed, Journal(self.root / site / run, run))

    def mask(self, site, release, number, chosen, **forged):
        def compute():  # never the same twice, as with noise
            assert (site, release.name) not in self.values
            self.values[site, release.name] = next(self.draws)
            return Tensors({"x": torch.tensor(float(self.values[site, release.name]))})

        attempt = Attempt(number=number, keys={name: self.keys[name] for name in chosen} | forged)
        return self.masker(site).mask(release, attempt, compute)["masked"]

    def seed(self, site, number):
        return self.masker(site).unmask(number)["seed"].numpy().tobytes()


def signed(offer):
    return SignedKey(**{part: offer[part].numpy().tobytes().hex() for part in ("key", "signature")})


def total_of(uploads, seeds):
    """The sum, if the masks cancel."""
    total = sum(uploads)
    for seed in seeds:
        masks.add_mask(total, seed, -1)
    return int(total[0]) / 2**24 if total[-1] == len(uploads) else None


class AnyCoordinator(RuleBasedStateMachine):
    some = st.sampled_from([NAMES, NAMES, "abc", "bcd", "ab", "d"])

    def __init__(self):
        super().__init__()
        self.sites, self.uploads, self.seeds = Sites(Path(tempfile.mkdtemp())), {}, {}

    def teardown(self):
        shutil.rmtree(self.sites.root)

    @rule(release=st.sampled_from(RELEASES), number=st.integers(1, 4), chosen=some, reached=some)
    def ask_for_terms(self, release, number, chosen, reached):
        for site in reached:
            try:
                upload = self.sites.mask(site, release, number, chosen)
            except RefusalError:
                continue
            known = self.uploads.setdefault((release, number, chosen), {})
            assert torch.equal(known.setdefault(site, upload), upload)

    @rule(reached=some)
    def ask_for_every_seed(self, reached):
        for site in reached:
            for number in range(1, 5):
                try:
                    self.seeds.setdefault((site, number), set()).add(self.sites.seed(site, number))
                except RefusalError:
                    continue

    @invariant()
    def no_sum_opens_twice_or_over_few_or_other_sites(self):
        opened = {}
        for (release, number, chosen), uploads in self.uploads.items():
            seeds = [seed for site in uploads for seed in self.seeds.get((site, number), ())]
            if (total := total_of(list(uploads.values()), seeds)) is not None:
                assert len(chosen) >= 3 and uploads.keys() == set(chosen)
                assert total == sum(self.sites.values[site, release.name] for site in chosen)
                assert release.name not in opened
                opened[release.name] = release.family, chosen
        assert len(set(opened.values())) == len({family for family, _ in opened.values()})


TestAnyCoordinator = AnyCoordinator.TestCase
TestAnyCoordinator.settings = settings(max_examples=40, stateful_step_count=12)


@pytest.mark.parametrize("has_own_masks", [True, False])
def test_a_late_upload_gives_its_site_away_only_without_own_masks(
    tmp_path, monkeypatch, has_own_masks
):
    if not has_own_masks:
        masked = masks.masked
        monkeypatch.setattr(masks, "masked", lambda *given: masked(*given[:-1], bytes(32)))
    sites, release = Sites(tmp_path), RELEASES[0]
    first = [sites.mask(site, release, 1, NAMES) for site in "abc"]
    second = [sites.mask(site, release, 2, "abc") for site in "abc"]
    seeds = [sites.seed(site, 2) for site in "abc"]
    first.append(sites.mask("d", release, 1, NAMES))
    for site in "abc":
        with pytest.raises(RefusalError, match="answered"):
            sites.seed(site, 1)
    if has_own_masks:
        assert total_of(second, seeds) == 1 + 2 + 3
        assert total_of(first, [*seeds, sites.seed("d", 1)]) is None
    else:
        assert total_of(first, [bytes(32)] * 4) - total_of(second, [bytes(32)] * 3) == 4


def test_sites_that_were_asked_different_things_leave_their_masks_uncancelled(tmp_path):
    sites = Sites(tmp_path)
    uploads = [sites.mask(site, RELEASES[site == "a"], 1, "abc") for site in "abc"]
    assert total_of(uploads, [sites.seed(site, 1) for site in "abc"]) is None


def test_forged_keys_and_small_sets_are_refused(tmp_path):
    sites, strangers = Sites(tmp_path / "ours", "abcdef"), Sites(tmp_path / "theirs")
    own_key = strangers.keys["b"].key
    for forged in (
        {"b": strangers.keys["b"]},
        {"b": sites.keys["b"].model_copy(update={"key": own_key})},
        {"b": sites.keys["c"]},
        {"b": signed(sites.masker("b", "another run").offer())},
        {"stranger": strangers.keys["b"]},
    ):
        with pytest.raises(RefusalError, match="roster"):
            sites.mask("a", RELEASES[0], 1, "abcd", **forged)
    with pytest.raises(RefusalError, match="too-few-sites"):  # three of six is no majority
        sites.mask("a", RELEASES[0], 1, "abc")
    assert not sites.values
