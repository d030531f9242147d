"""The comparison of two runs, as a table and in sentences."""

from oncofed.base.wording import counted
from oncofed.experiments.pairing import Pairing
from oncofed.metrics.heterogeneity import TESTED
from oncofed.report.scores import NAMES, estimate, measured
from oncofed.report.table import Estimate, Table

_VERDICTS = {
    1: "The first is clearly better",
    0: "Neither is clearly better",
    -1: "The second is clearly better",
}
CAUTION = "That holds for these two models. To compare methods over seeds, use `oncofed compare`."


def scope(pairing: Pairing) -> str:
    test = pairing.first.test
    kinds = "with macro scores" if test.confusion else f"{test.cancers:,} of them positive"
    return f"On {counted(test.images, 'shared image')}, {kinds}; 95% intervals"


def table(pairing: Pairing) -> Table:
    rows = []
    if within := pairing.auc_within_sites:
        gain = measured(within.gain, signed=True)
        rows.append(
            ["AUC within sites", measured(within.ours), measured(within.theirs), gain, None]
        )
    for name in (*TESTED, "balanced_accuracy", "average_precision", "brier"):
        gap = Estimate(pairing.difference[name], pairing.intervals[name], signed=True)
        scores = (estimate(run, name) for run in (pairing.first, pairing.second))
        rows.append([NAMES[name], *scores, gap, pairing.p.get(name)])
    return Table(["Score", "First", "Second", "First less second", "p"], rows)


def verdict(pairing: Pairing) -> str:
    if within := pairing.auc_within_sites:
        return f"{_VERDICTS[measured(within.gain).sign]} by AUC within sites."
    return f"{_VERDICTS[Estimate(pairing.difference.auc, pairing.intervals.auc).sign]} by AUC."
