"""Finds the classes that masks cannot hide, because only one site would add to their total."""

from collections.abc import Iterator
from dataclasses import replace

from oncofed.base.wording import some_of
from oncofed.data.records import SPLITS, Split
from oncofed.federation.coordinator.roster import Roster
from oncofed.targets.contract import Target


def single_site_classes(roster: Roster, split: Split) -> Iterator[tuple[str, int]]:
    """Yields the site and the label of each class that one site alone discloses in a split."""
    disclosed = {s: m.disclosed_in(split) for s, m in roster.items() if m.trains or split == "test"}
    for label, counts in enumerate(zip(*disclosed.values(), strict=True)):
        holders = [site for site, count in zip(disclosed, counts, strict=True) if count]
        if len(holders) == 1:
            yield holders[0], label


def without_single_site_classes(roster: Roster) -> Roster:
    """Leaves every such class out. Training goes first, since it decides which sites validate."""
    roster = dict(roster)
    for split in SPLITS:
        for site, label in list(single_site_classes(roster, split)):
            roster[site] = replace(roster[site], left_out=(*roster[site].left_out, (split, label)))
    return roster


def left_out_in(roster: Roster) -> tuple[tuple[Split, int], ...]:
    """Returns the splits and labels that the sites are to leave out."""
    return tuple(part for member in roster.values() for part in member.left_out)


def single_site_class_warnings(roster: Roster, target: Target) -> list[str]:
    """Says which one-site classes a real study leaves out, or a simulated one kept."""
    kinds = target.label_phrases

    def in_words(parts: list[tuple[str, Split, int]]) -> str:
        return some_of([f'the {s} images {kinds[n]} (site "{site}")' for site, s, n in parts], 9)

    left_out = [(site, *part) for site, member in roster.items() for part in member.left_out]
    kept = [(site, split, n) for split in SPLITS for site, n in single_site_classes(roster, split)]
    warnings = [
        (
            left_out,
            "Masks cannot hide what one site alone adds to a total, so the study leaves out",
        ),
        (kept, "Masks could not hide what one site alone added to a total:"),
    ]
    return [f"{text} {in_words(parts)}." for parts, text in warnings if parts]
