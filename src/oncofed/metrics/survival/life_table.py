"""Life tables: how many patients had the event, or were censored, in each span of time.

A simulation's table has a span for each distinct time, and so gives Kaplan and Meier's curve. Real
sites count in a few fixed spans, which gives the actuarial curve (Cutler and Ederer, 1958).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from oncofed.metrics.records import Measured
from oncofed.metrics.survival.concordance import UNDEFINED
from oncofed.metrics.survival.follow_up import FollowUp, risk_of

Z_95 = float(ndtri(0.975))
# Real sites' spans end at these multiples of the horizon. A last one holds all later times.
EXACT_ENDS, NOISY_ENDS = np.arange(1, 37) / 12, np.array([1 / 3, 1, 2])
_RISK_EDGES = np.arange(-7, 2, 0.125)  # of real sites' bins, in the log of the cumulative hazard
N_RISK_BINS = len(_RISK_EDGES) + 1
_CLEAR_OF_NOISE = 3  # standard deviations, by which the patients at risk must exceed 0


@dataclass(frozen=True)
class LifeTable:
    """Counts of patients by risk group, by bin of risk, and by the span in which each one left."""

    counts: np.ndarray  # (2 groups, bins, spans, 2): the censored, and then those with the event
    risks: np.ndarray  # (2 groups, bins): the sum of those patients' risks
    ends: np.ndarray  # of the spans; one more span follows these
    is_grouped: bool = False  # a span holds many times, and not just the one at its end
    noise_std: float = 0  # in each count

    @classmethod
    def of(cls, patients: FollowUp, n_bins: int) -> "LifeTable":
        """Makes the table of exact times. Its bins of risk hold equally many patients."""
        edges = np.quantile(patients.risks, np.arange(1, n_bins) / n_bins)
        ends, bins = np.unique(patients.times), np.searchsorted(edges, patients.risks)
        return cls(*tabulated(patients, bins, n_bins, ends), ends)

    @classmethod
    def of_binned(cls, counts: np.ndarray, horizon: float) -> "LifeTable":
        """Makes the table from the total of real sites' `binned_counts`."""
        step = _RISK_EDGES[1] - _RISK_EDGES[0]
        centres = risk_of(np.append(_RISK_EDGES, _RISK_EDGES[-1] + step) - step / 2)
        risks = counts.sum(axis=(2, 3)) * centres
        return cls(counts, risks, EXACT_ENDS * horizon, is_grouped=True)

    def in_parts(self, n_parts: int) -> list["LifeTable"]:
        """Splits the patients into about equal parts by risk, from the lowest up."""
        if self.counts.shape[1] == 1:
            return [self.of_group(0), self.of_group(1)]
        sizes = self.counts.sum(axis=(0, 2, 3))
        parts = ((sizes.cumsum() - sizes / 2) / max(sizes.sum(), 1) * n_parts).astype(int)
        chosen = (parts == part for part in np.unique(parts[sizes > 0]))
        return [replace(self, counts=self.counts[:, c], risks=self.risks[:, c]) for c in chosen]

    def of_group(self, group: int) -> "LifeTable":
        return replace(self, counts=self.counts[[group]], risks=self.risks[[group]])

    @property
    def patients(self) -> float:
        return max(float(self.counts.sum()), 0)

    @property
    def events(self) -> float:
        return float(np.clip(self.counts[..., 1].sum(), 0, self.patients))

    @property
    def at_risk(self) -> np.ndarray:
        """The patients who were still followed as each span began."""
        return self.counts.sum(axis=(0, 1, 3))[::-1].cumsum()[::-1]

    @property
    def exposed(self) -> np.ndarray:
        """Likewise, but a patient who was censored within a long span counts a half."""
        return self.at_risk - self.is_grouped * self.counts[..., 0].sum(axis=(0, 1)) / 2

    def curve(self) -> np.ndarray:
        """Returns (spans, 3): the share without the event at each end, and its 95% interval.

        The interval is Greenwood's, on the log-log scale. The curve stops with the last patient.
        """
        events, exposed = self.counts[..., 1].sum(axis=(0, 1))[:-1], self.exposed[:-1]
        variance = self.noise_std**2 * self.risks.size  # of one span's events
        cells = 2 * np.arange(len(exposed) + 1, 1, -1)  # that its patients at risk add up from
        is_known = np.logical_and.accumulate(exposed > _CLEAR_OF_NOISE * (variance * cells) ** 0.5)
        events, exposed, cells = events[is_known], exposed[is_known], cells[is_known]
        hazards = (events / exposed).clip(0, 1 - 1e-9)
        logs = np.log1p(-hazards).cumsum()
        terms = hazards / (1 - hazards) / exposed
        terms += variance * (1 + cells * hazards**2) / (exposed * (1 - hazards)) ** 2
        reach = Z_95 * terms.cumsum() ** 0.5
        if self.noise_std:  # which may hide every event, and so leave no logarithm
            return np.exp(np.column_stack([logs, logs - reach, logs + reach]).clip(None, 0))
        factor = np.exp(
            np.divide(reach, -logs, out=np.zeros(len(logs)), where=logs < 0).clip(0, 50)
        )
        # Before any event, the lower end is the exact one for no event among those at risk.
        low = np.where(logs < 0, np.exp(logs * factor), 0.025 ** (1 / exposed))
        return np.column_stack([np.exp(logs), low, np.exp(logs / factor)])

    def risk_by(self, horizon: float) -> Measured:
        """Returns the share that had the event by then, if anyone was followed so long."""
        spans, curve = int(np.searchsorted(self.ends, horizon, side="right")), self.curve()
        have_all_ended = len(curve) and curve[-1, 0] < 1e-6
        is_reached = len(curve) >= spans + (horizon not in self.ends) or have_all_ended
        if not is_reached:
            return UNDEFINED
        before = 1.0, 0.025 ** (1 / max(self.patients, 1)), 1.0
        share, low, high = curve[:spans][-1] if spans else before
        return Measured(value=1 - share, interval=(1 - high, 1 - low))

    def pooled_c_index(self) -> Measured:
        """Returns the c-index over all pairs of patients, as far as the bins of risk tell it."""
        censored, events = np.moveaxis(self.counts.sum(axis=0), -1, 0)  # each (bins, spans)
        leaving = censored + events
        outlasting = leaving[:, ::-1].cumsum(axis=1)[:, ::-1] - leaving + censored / 2
        lower = outlasting.cumsum(axis=0) - outlasting / 2
        pairs = float((events * outlasting.sum(axis=0)).sum())
        return Measured(value=(events * lower).sum() / pairs if pairs else None, interval=None)

    def peto_hazard_ratio(self) -> Measured:
        """Returns the high group's hazard over the low one's, from the log-rank statistic.

        That is Peto's estimate, which needs no more than this table.
        """
        exposed = np.array([self.of_group(group).exposed[:-1] for group in (0, 1)]).clip(1e-9)
        events, share = self.counts[:, :, :-1, 1].sum(axis=1), exposed[1] / exposed.sum(axis=0)
        excess = float((events[1] - share * events.sum(axis=0)).sum())
        variance = float((events.sum(axis=0) * share * (1 - share)).sum())
        noise = self.noise_std**2 * float((share**2 + (1 - share) ** 2).sum())
        if variance <= max(noise**0.5, 1e-6):
            return UNDEFINED
        return as_ratio(excess / variance, (variance + noise) ** 0.5 / variance)


def as_ratio(log_ratio: float, error: float) -> Measured:
    value, low, high = np.exp(log_ratio + Z_95 * error * np.array([0, -1, 1])).tolist()
    return Measured(value=value, interval=(low, high))


def tabulated(
    follow_up: FollowUp,
    bins: np.ndarray,
    n_bins: int,
    ends: np.ndarray,
    weights: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the counts and the risks of a `LifeTable`. bins: each example's bin of risk."""
    counts, risks = np.zeros((2, n_bins, len(ends) + 1, 2)), np.zeros((2, n_bins))
    spans = np.searchsorted(ends, follow_up.times)
    np.add.at(counts, (follow_up.is_high, bins, spans, follow_up.events), weights)
    np.add.at(risks, (follow_up.is_high, bins), weights * follow_up.risks)
    return counts, risks


def binned_counts(patients: FollowUp, horizon: float) -> np.ndarray:
    """Returns one real site's counts, in an exact study."""
    bins = np.searchsorted(_RISK_EDGES, patients.log_hazards)
    return tabulated(patients, bins, N_RISK_BINS, EXACT_ENDS * horizon)[0]
