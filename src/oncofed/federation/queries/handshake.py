"""The queries by which a real site agrees to a study and takes part in masked sums.

None rests on any image, so the site's guards in `deploy/guards/` answer them.
"""

from dataclasses import dataclass

from oncofed.data.settings import MOST_CLASSES
from oncofed.federation.layouts import Layout, RunContext, integers, octets
from oncofed.federation.queries.contract import EVERY_AIM, Notice, Query
from oncofed.privacy.settings import ProtectionKind


@dataclass(frozen=True)
class Identify(Query):
    """Asks for the site's public signing key, if that did not come with its request."""

    notice = Notice(
        when="Under masks, if the coordinator lacks it",
        parts="key",
        meaning="The site's public key, which usually came with its request",
    )
    is_of_survival = None
    answered_under = ProtectionKind.ANY
    is_summed = False
    serves = EVERY_AIM

    def layout(self, run: RunContext) -> Layout:
        return octets(key=32)


@dataclass(frozen=True)
class Propose(Query):
    """Asks whether the site will take part; and under secure aggregation, on what terms."""

    notice = Notice(
        when="First, and when a run is resumed",
        parts="meanings key signature fewest shares",
        meaning="Only whether the site agrees. If it does, digests of the class names in its "
        "`--positive` and `--negative`, so that opposite labels are noticed. Under masks, also a "
        "public key for this run, the fewest sites that it will be summed with, and whether it "
        "shares the noise.",
    )
    is_of_survival = None
    answered_under = ProtectionKind.ANY
    is_summed = False
    serves = EVERY_AIM

    def layout(self, run: RunContext) -> Layout:
        terms = octets(key=32, signature=64) | integers(fewest=(), shares=())
        return integers(meanings=(2, MOST_CLASSES)) | (
            terms if run.settings.secure_aggregation else {}
        )


@dataclass(frozen=True)
class Unmask(Query):
    """Asks for the seed of the site's own mask, once every term of a sum has come."""

    notice = Notice(
        when="After each masked sum",
        parts="seed",
        meaning="The key to one of the site's two layers of masks. The other layer cancels only in "
        "the total.",
    )
    is_of_survival = None
    answered_under = ProtectionKind.WITH_MASKS
    is_summed = False
    serves = EVERY_AIM

    attempt: int

    def layout(self, run: RunContext) -> Layout:
        return octets(seed=32)
