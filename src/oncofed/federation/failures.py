"""What takes the place of a reply. All that a site ever says of a failure is one of these codes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from oncofed.base.errors import DivergedError, RunFailedError
from oncofed.base.wording import listed, some_of


class Code(StrEnum):
    VERSION = "version"
    BAD_MESSAGE = "bad-message"
    METHOD = "method"
    COLUMN = "column"
    ENCODER = "encoder"
    DATA = "data"
    DATA_CHANGED = "data-changed"
    STATE_LOST = "state-lost"
    OUT_OF_MEMORY = "out-of-memory"
    NOT_FINITE = "not-finite"
    WRONG_LAYOUT = "wrong-layout"
    DISK = "disk"
    LACKS_FROZEN = "lacks-frozen"
    LACKS_ENCODER = "lacks-encoder"
    NEEDS_MASKS = "needs-masks"
    NEEDS_NOISE = "needs-noise"
    CLASSES = "classes"
    OVER_CAP = "over-cap"
    LEDGER = "ledger"
    HELD = "held"
    DECLINED = "declined"
    ROSTER = "roster"
    KEY_CHANGED = "key-changed"
    TOO_FEW_SITES = "too-few-sites"
    ANSWERED = "answered"
    TOO_LARGE = "too-large"
    FAILED = "failed"


_ADVICE = {
    Code.VERSION: "runs another version of oncofed. Install the same one on both machines",
    Code.BAD_MESSAGE: "refused the message as malformed, or as asking for what a study may not",
    Code.METHOD: "does not run this method. Its engineer must install the same code, and join "
    "with --allow-method and the method's name",
    Code.COLUMN: "does not let studies read that column of its table. If it agrees, its engineer "
    "joins with --allow-column and the column's name",
    Code.ENCODER: "uses its own copy of the encoder, and has none with these weights. Its engineer "
    "must give --encoder the same version, or leave it out to be sent yours",
    Code.DATA: "cannot use its data. Its engineer finds the reason in the site's own log",
    Code.DATA_CHANGED: "has changed its data or its minimum since this run began, or reads them "
    "otherwise after an upgrade. Put them back, or train into a new --out",
    Code.STATE_LOST: "has lost what it stored of this run. Use a new --out; or, if the run has "
    "neither --secure-aggregation nor --epsilon, have it restore its folder",
    Code.OUT_OF_MEMORY: "ran out of memory. Lower --batch-size or --image-size, with a new --out",
    Code.NOT_FINITE: "computed values that are not finite",
    Code.WRONG_LAYOUT: "computed an upload whose names or shapes differ from round to round. "
    "Mend the method",
    Code.DISK: "cannot write to its disk. Its engineer must make room",
    Code.LACKS_FROZEN: "cannot keep the weights that it is sent. Its engineer must check its disk",
    Code.LACKS_ENCODER: "cannot keep the weights that it is sent. Its engineer must check its disk",
    Code.NEEDS_MASKS: "takes part only under secure aggregation. Bring three sites or more, and "
    "leave --no-secure-aggregation out",
    Code.NEEDS_NOISE: "refuses exact studies. Leave --exact out, with a new --out if the run has "
    "begun; or ask its officer to allow them, by joining with --allow-exact",
    Code.CLASSES: "joined to tell other classes apart than this study's. The study and the site "
    "must give the same list as --classes, or both none for cancer against the rest",
    Code.OVER_CAP: "would pass its cap on ε or δ with this study. Ask its officer what is left, "
    "and lower --epsilon or --delta",
    Code.LEDGER: "has a damaged privacy ledger. Its engineer must restore that",
    Code.HELD: "holds this study until its officer approves it, with `oncofed federation review`. "
    "The same command then goes on",
    Code.DECLINED: "has declined this study. Ask its officer why, or leave it out with --without",
    Code.ROSTER: "does not accept this study's roster of keys. Its own log says why, and its "
    "officer may have to confirm the roster, with `oncofed federation trust`",
    Code.KEY_CHANGED: "knows another key for one of the study's sites. If that site has really "
    "changed its key, each officer unpins the old one with `oncofed federation trust --forget`",
    Code.TOO_FEW_SITES: "will not be in a sum over so few sites. Bring more of its roster",
    Code.ANSWERED: "has answered this otherwise before, and a second answer could give its own "
    "numbers away. Use a new --out",
    Code.TOO_LARGE: "computed values too large for a masked sum, and nothing is ever clipped. If "
    "training diverged, lower --lr, with a new --out",
    Code.FAILED: "failed. Its engineer finds the reason in the site's own log",
}
# These refusals are a site's own choice, and no fault.
BY_POLICY = (
    Code.NEEDS_MASKS,
    Code.NEEDS_NOISE,
    Code.OVER_CAP,
    Code.HELD,
    Code.DECLINED,
    Code.CLASSES,
    Code.TOO_FEW_SITES,
)
DIVERGED = "The last good checkpoint is kept. A lower --lr, with a new --out, usually cures it."


class RefusalError(Exception):
    """Raised at a site that will not, or cannot, answer a query."""

    def __init__(self, code: Code, cause: str = "") -> None:
        """Keeps the cause for the site's own log. Only the code is sent."""
        super().__init__(code)
        self.code = code
        if cause:
            self.__cause__ = ValueError(cause)


@dataclass(frozen=True)
class Failure:
    """Why the coordinator has no reply that it can use."""

    words: str  # that follow the site's name
    code: Code | None = None

    @classmethod
    def of(cls, code: Code) -> "Failure":
        return cls(_ADVICE[code], code)


MISSHAPEN = Failure("sent a reply that does not have the model's names and shapes")


def described(failures: Mapping[str, Failure]) -> list[str]:
    return [f'Site "{site}" {failure.words}.' for site, failure in failures.items()]


def round_failed(round: int, failures: Mapping[str, Failure], more: str = "") -> RunFailedError:
    """Returns the error that ends a run. more: a sentence to add after the failures."""
    problem = " ".join([some_of(in_round(round, failures), 3, " "), *filter(None, [more])])
    if all(failure.code == Code.NOT_FINITE for failure in failures.values()):
        return DivergedError(f"{problem} {DIVERGED}")
    return RunFailedError(f"{problem} The last good checkpoint is kept.")


def with_rounds_joined(warnings: Sequence[str]) -> list[str]:
    """Makes one warning of those that differ only in their round."""
    rounds: dict[str, list[str]] = {}
    for warning in warnings:
        match = re.fullmatch(r"In round (\d+) (site .*)", warning, re.DOTALL)
        rounds.setdefault(match[2] if match else warning, []).extend([match[1]] if match else [])
    return [
        f"In round{'s' * (len(numbers) > 1)} {listed(numbers)} {text}" if numbers else text
        for text, numbers in rounds.items()
    ]


def in_round(round: int, failures: Mapping[str, Failure]) -> list[str]:
    return [f'In round {round} site "{site}" {f.words}.' for site, f in failures.items()]
