"""What the coordinator knows of each site, from its enrolment."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.tensor_file import read_tensors, write_tensors
from oncofed.base.tensors import Tensors
from oncofed.base.wording import some_of
from oncofed.data.account import TALLIES, ClassCounts, SplitCounts
from oncofed.data.checks.appearance import MEASURES, Appearance
from oncofed.data.records import SPLITS, Split
from oncofed.data.slides.kinds import BagKind, as_integers, common_kind, from_integers
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.checkpoint import DAMAGED
from oncofed.federation.failures import Failure, described
from oncofed.privacy.budget import Budget, Purpose
from oncofed.privacy.withholding import ALL


@dataclass(frozen=True)
class EnrolledSite:
    """What one site reported when it enrolled, and the terms on which it takes part."""

    counts: np.ndarray  # (splits, classes), of images
    minimum: int  # patients of a class, below which the site withholds it
    too_few: np.ndarray  # (splits, classes + 1): whether each class, and all, are below that
    tallies: dict[str, int]
    split_remainders: Tensor
    bags: BagKind | None  # of its features, if it has slides
    appearance: Appearance | None = None
    shares_noise: bool = True  # under masks and ε; otherwise it adds all of its own
    left_out: tuple[tuple[Split, int], ...] = ()  # splits and labels that only this site discloses

    @classmethod
    def of(cls, reply: Tensors) -> "EnrolledSite":
        """Reads a site's reply to `Enrol`."""
        return cls(
            reply["counts"].numpy(),
            int(reply["minimum"]),
            reply["withheld"].numpy() > 0,
            dict(zip(TALLIES, reply["tallies"].tolist(), strict=True)),
            reply["split_remainders"],
            from_integers(*reply["bags"].tolist()),
        )

    def with_appearance(self, measures: Tensor) -> "EnrolledSite":
        """Adds the site's appearance, unless it withheld that by sending zeros."""
        means, deviations = measures.tolist()
        return replace(self, appearance=(means, deviations)) if measures.any() else self

    def without_validation(self) -> "EnrolledSite":
        """Zeroes the validation counts, for a run without validation, where they are only noise."""
        counts = self.counts.copy()
        counts[SPLITS.index("validation")] = 0
        return replace(self, counts=counts)

    def only(self, split: Split) -> "EnrolledSite":
        """Zeroes the other splits' counts, where this one holds all the site's images."""
        return replace(self, counts=self.counts * (np.array(SPLITS) == split)[:, None])

    def counts_in(self, split: Split) -> np.ndarray:
        return self.counts[SPLITS.index(split)]

    def withheld_in(self, split: Split) -> np.ndarray:
        """Counts the images of each class that are in none of the site's sums."""
        counts = self.counts_in(split)
        is_left_out = [(split, label) in self.left_out for label in range(len(counts))]
        return np.where(is_left_out, counts, self.below_minimum_in(split))

    def below_minimum_in(self, split: Split) -> np.ndarray:
        """Counts each class's images that it withholds because they are of too few patients."""
        return self.counts_in(split) * self.too_few[SPLITS.index(split), :ALL]

    def disclosed_in(self, split: Split) -> np.ndarray:
        """Counts the images of each class that are in the site's sums."""
        return self.counts_in(split) - self.withheld_in(split)

    def named_counts(self, classes: Sequence[str]) -> SplitCounts:
        by_split = zip(SPLITS, self.counts.tolist(), strict=True)
        return {split: ClassCounts.named(counts, classes) for split, counts in by_split}

    @property
    def disclosed_training(self) -> np.ndarray:
        """The training images of each class that count in its sums."""
        return self.disclosed_in("train")

    @property
    def images(self) -> int:
        """The number of images that the site trains on."""
        return int(self.disclosed_training.sum())

    @property
    def trains(self) -> bool:
        """Whether the site trains. One that does not is still tested."""
        return self.images > 0 and not self.too_few[SPLITS.index("train"), ALL]


Roster = dict[str, EnrolledSite]  # by site, in the order of enrolment


def enrol(
    aggregator: Aggregator,
    *,
    in_turn: bool = True,
    to_train: bool = True,
    sites: Sequence[str] = (),
) -> Roster:
    """Asks these sites, or else every member of the federation, to take part in a run.

    in_turn: each site's split makes up for what rounding left over at the sites before it.
    """
    roster, classes = Roster(), aggregator.context.signature.outputs
    remainders = torch.zeros(len(SPLITS), classes, dtype=torch.float64)
    members = list(sites or aggregator.transport.members)
    for asked in [[site] for site in members] if in_turn else [members]:
        replies = from_all(aggregator, queries.Enrol(remainders), asked)
        roster.update(zip(asked, map(EnrolledSite.of, replies), strict=True))
        remainders = roster[asked[-1]].split_remainders
    if to_train and not any(member.trains for member in roster.values()):
        raise OncofedError(
            "No site has as many training patients as its minimum. Add images, or lower "
            "--min-class-images."
        )
    return roster


def noise_in_total(
    budget: Budget, purpose: Purpose, members: Collection[EnrolledSite], n_sharing_sites: int
) -> float:
    """Returns the standard deviation of the noise in a total over these sites."""
    sharing = sum(member.shares_noise for member in members)
    return math.hypot(
        budget.noise_std(purpose, n_sharing_sites) * sharing**0.5,
        budget.noise_std(purpose) * (len(members) - sharing) ** 0.5,
    )


def bags_at(roster: Roster) -> tuple[BagKind | None, list[str]]:
    """Returns the kind of all sites' bags, if they have any, and any warning. Refuses a mix."""
    kinds = {f'Site "{site}"': member.bags for site, member in roster.items() if member.bags}
    if kinds and (others := [site for site, member in roster.items() if not member.bags]):
        raise OncofedError(
            f'{next(iter(kinds))} has the features of slides, but site "{others[0]}" has single '
            "images. Leave one kind out, with --without NAME."
        )
    return common_kind(kinds) if kinds else (None, [])


def from_all(aggregator: Aggregator, query: queries.Query, sites: list[str]) -> list[Tensors]:
    """Returns each site's own reply, and raises if any site has none."""
    replies = dict(aggregator.singles(query, sites))
    if failures := {site: r for site, r in replies.items() if isinstance(r, Failure)}:
        raise OncofedError(some_of(described(failures), 5, "\n"))
    return [reply for reply in replies.values() if isinstance(reply, Tensors)]


def save_roster(path: Path, run: str, roster: Roster) -> None:
    """Stores the roster, and the run's name at the sites. Their own names hold no spaces."""
    parts = {
        site: Tensors(
            {
                "counts": torch.from_numpy(member.counts),
                "withheld": torch.from_numpy(member.too_few).long(),
                "minimum": torch.tensor(member.minimum),
                "tallies": torch.tensor([member.tallies[name] for name in TALLIES]),
                "bags": torch.tensor(as_integers(member.bags)),
                "ahead": member.split_remainders,
                "appearance": torch.tensor(
                    member.appearance or [[0] * MEASURES] * 2, dtype=torch.float64
                ),
            }
        )
        for site, member in roster.items()
    }
    terms = {
        site: {"shares_noise": member.shares_noise, "left_out": member.left_out}
        for site, member in roster.items()
    }
    metadata = formats.ENROLMENT.stamped(
        {"run": run, "sites": " ".join(roster), "terms": json.dumps(terms)}
    )
    write_tensors(path, Tensors.join(**parts), {key: str(v) for key, v in metadata.items()})


def load_roster(path: Path) -> tuple[str, Roster]:
    """Returns the run's name at the sites, and its roster."""
    tensors, metadata = read_tensors(path, DAMAGED)
    try:
        version = int(metadata.get("format_version", 1))
        as_read = {**metadata, "format_version": version, "tensors": tensors}
        stored = formats.ENROLMENT.upgraded(as_read, path)
        roster = Roster()
        for site, terms in json.loads(stored["terms"]).items():
            part = stored["tensors"].part(site)
            member = EnrolledSite.of(part | {"split_remainders": part["ahead"]})
            roster[site] = replace(
                member.with_appearance(part["appearance"]),
                shares_noise=terms["shares_noise"],
                left_out=tuple((split, label) for split, label in terms["left_out"]),
            )
        return stored["run"], roster
    except (KeyError, ValueError) as error:
        raise formats.damaged(path) from error
