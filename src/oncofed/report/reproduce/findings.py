"""What a reproduction found, as the terminal and the page both give it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from oncofed.report.table import Table

CLOSE = 0.03  # scores that differ by less count as the same


@dataclass(frozen=True)
class Findings:
    headline: str
    claims: Table
    scores: Table  # the study's main score, published and here

    on_the_two_scores: ClassVar[str] = (
        "An inflated score repeats the study's leak, and so is the one to set beside its figures. "
        "A held-out score is on images that training never saw, in any copy. Only that one says "
        "how a model would do on new images. It rests on fewer images, so by chance it can be the "
        "higher of the two."
    )


def claims(rows: Iterable[tuple[str, str, bool]]) -> Table:
    """Tabulates each of a study's claims, what was found here, and whether that bears it out."""
    judged = [[claim, here, "Agrees" if holds else "Not shown"] for claim, here, holds in rows]
    return Table(["The study says", "Here", "Verdict"], judged, "The study's claims.")
