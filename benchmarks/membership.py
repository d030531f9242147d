"""Measures how many patients a coordinator, or a reader of the results, could pick out.

    python benchmarks/membership.py DATA WORK [--runs 5]

DATA holds tcga-lung/. Each run is a rehearsal on FLARE, whose totals are recorded as the
coordinator sees them. A test of membership then scores every slide of the set. Its result is the
share of the true members that it finds, when it may take 1% of the other slides for members.
docs/guarantees.md has the figures.
"""

import argparse
import csv
import json
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from scipy.special import logit, ndtri
from sklearn.metrics import roc_curve

from oncofed.algorithms.heads import private_head
from oncofed.algorithms.heads.triangles import mirrored
from oncofed.base.process import set_up_process
from oncofed.base.progress import hushed
from oncofed.deploy.flare.rehearse import rehearse
from oncofed.deploy.masked_sums import MaskedSums
from oncofed.federation import queries
from oncofed.federation.coordinator.roster import load_roster
from oncofed.metrics import noisy
from oncofed.metrics.histogram import bins_of
from oncofed.privacy.accountant import max_membership_tpr
from oncofed.privacy.budget import Budget
from oncofed.runs.folder import RunFolder
from oncofed.study.given import GivenSettings

FALSE_HITS = 0.01
# Each with its patients. With fewer training slides than features, exact sums show the most.
STUDIES = {
    "No flags, 220 patients": (220, {}),
    "No flags, 700 patients": (700, {}),
    "--epsilon 1000, 700 patients": (700, {"epsilon": 1000}),
    "--exact, 220 patients": (220, {"exact": True, "rounds": 0}),
}


@dataclass
class Slides:
    """Every slide that an attacker holds, one a patient."""

    paths: list[str]
    means: torch.Tensor  # (slides, features): the mean of each one's tiles
    labels: np.ndarray


@contextmanager
def recording():
    """Yields each masked total that the coordinator opens, with its query, by the query's type."""
    seen, total = {}, MaskedSums.total

    def noting(aggregator, query, sites):
        summed = total(aggregator, query, sites)
        seen[type(query)] = query, summed.sums
        return summed

    with patch.object(MaskedSums, "total", noting):
        yield seen


class Attacks:
    """Each test gives every slide a score, which is the higher the likelier it is a member."""

    def __init__(self, slides, seen, run, site_folders):
        self.slides, self.seen, self.is_private = slides, seen, queries.SumContrasts in seen
        self.model = load_file(run / "model.safetensors")
        self.metrics = json.loads((run / "metrics.json").read_bytes())
        self.roster = load_roster(run / "checkpoint/enrolment.safetensors")[1]
        places = {}
        for folder in site_folders:
            (path,) = folder.glob(f"runs/{run.name}-*/splits.csv")
            places |= {row["path"]: (folder.name, row["split"]) for row in rows_of(path)}
        outsider = site_folders[0].name, ""  # the site that the attacker suspects
        self.sites, self.splits = np.array([places.get(p, outsider) for p in slides.paths]).T
        self.features = (
            (slides.means - self.model["tile_mean"]) / self.model["tile_deviation"]
        ).double()
        weight, bias = (self.model[f"head.{part}"].double() for part in ("weight", "bias"))
        self.logits = (self.features @ (weight[1] - weight[0]) + bias[1] - bias[0]).numpy()

    def shares_found(self):
        return {
            "Span": self.found("train", self.span()),
            "Weight": self.found("train", self.weight()),
            "Update": self.found("train", self.update()),
            "Histogram of validation": self.found("validation", self.validation_histogram()),
            "Histogram of the test": self.found("test", self.test_histogram()),
            "Model file": max(self.found("train", own) for own in self.model_file()),
            "metrics.json": self.found("test", self.stored_histogram()),
        }

    def found(self, split, scores):
        is_judged = (self.splits == split) | (self.splits == "")
        false_hits, hits, _ = roc_curve(
            self.splits[is_judged] == split, np.asarray(scores)[is_judged]
        )
        return float(np.interp(FALSE_HITS, false_hits, hits))

    def span(self):
        """A training slide lies in the span of the summed products of the training slides."""
        rows, _, axes = self._gram()
        return (rows @ axes).norm(dim=1) / rows.norm(dim=1)

    def weight(self):
        """For a training slide x, 1 / (xᵀG⁺x) is its weight in that sum G."""
        rows, variances, axes = self._gram()
        weights = 1 / ((rows @ axes) ** 2 / variances).sum(dim=1)
        known = torch.ones(1) if self.is_private else self._exact_weights().unique()
        return -(weights[:, None] / known).log().abs().amin(dim=1)

    def update(self):
        """The attacker knows all other patients, and takes their part from the model's sums."""
        terms, total = self._private_terms() if self.is_private else self._exact_terms()
        return _informed(terms, total, self.splits == "train")

    def validation_histogram(self):
        """A member's own score falls in an occupied bin, under every head that is tried."""
        if self.is_private:
            return self._noisy_histogram(queries.CountScores, "validation")
        query, total = self.seen[queries.TryHeads]
        bins = bins_of(query.heads.logits(self.features).numpy())
        heads = np.arange(len(bins))[:, None]
        return (total["histograms"].numpy()[heads, self.slides.labels, bins] > 0).sum(axis=0)

    def test_histogram(self):
        if self.is_private:
            return self._noisy_histogram(queries.CountTestScores, "test")
        query, total = self.seen[queries.Test]
        bins = bins_of(logit(query.decision.probabilities(self.logits)))
        return total["histogram"].numpy()[self.slides.labels, bins] > 0

    def model_file(self):
        """A model is surer of its training slides, and may store their mean."""
        yield self.logits * (2 * self.slides.labels - 1)
        is_member, means = self.splits == "train", self.slides.means.double()
        centred = means - means[is_member].mean(dim=0)
        total = is_member.sum() * (self.model["tile_mean"] - means[is_member].mean(dim=0))
        yield _informed(centred, total, is_member)

    def stored_histogram(self):
        """A test slide's score lies next to a stored bin that holds a slide of its class."""
        decision = self.seen[queries.CountTestScores if self.is_private else queries.Test][
            0
        ].decision
        stored, own = np.array(self.metrics["histogram"]), decision.probabilities(self.logits)
        gaps = np.abs(logit(own)[:, None] - logit(stored[:, 0])).clip(max=99)
        return -np.where(stored[:, 1:].T[self.slides.labels] > 0, gaps, 99).min(axis=1)

    def _gram(self):
        """The slides as they enter the summed products, and that sum's leading eigenpairs."""
        rows, gram = self._private_gram() if self.is_private else self._exact_gram()
        variances, axes = torch.linalg.eigh(gram)
        kept = min(int((self.splits == "train").sum()), int((variances > 1e-9).sum()))
        return rows, variances[-kept:], axes[:, -kept:]

    def _exact_gram(self):
        """Undoes the centring of the features, which would make them linearly dependent."""
        query, total = self.seen[queries.SumSquares]
        shift = (self.model["tile_mean"] / self.model["tile_deviation"]).double()
        cross = self.seen[queries.SumClasses][1]["sums"].sum(dim=0).outer(shift)
        gram = (
            mirrored(total["squares"]) + cross + cross.T + query.balance.images * shift.outer(shift)
        )
        return self.features + shift, gram

    def _private_gram(self):
        """With few patients no products are sent, and the sums of features stand in for them."""
        query, total = self.seen.get(queries.SumProducts) or self.seen[queries.SumContrasts]
        rows = torch.nn.functional.normalize(
            self.features - self.features @ query.shrinkage_axes.T @ query.shrinkage_axes
        )
        if "products" not in total:
            vectors = torch.vstack([total["contrasts"], total["sums"]])
            return rows, vectors.T @ vectors
        gram = mirrored(total["products"]) / 2**0.5
        return rows, gram + (2**0.5 - 1) * gram.diag().diag()

    def _exact_weights(self):
        query = self.seen[queries.SumClasses][0]
        by_site = {s: query.balance.weights(m.disclosed_training) for s, m in self.roster.items()}
        weights = [
            by_site[s][label] for s, label in zip(self.sites, self.slides.labels, strict=True)
        ]
        return query.balance.images * torch.tensor(weights)

    def _exact_terms(self):
        """Each slide's term of the sums, and their total."""
        of_class = torch.eye(2)[self.slides.labels] * self._exact_weights()[:, None]
        terms = of_class[:, :, None] * self.features[:, None]
        return terms.flatten(1), self.seen[queries.SumClasses][1]["sums"].flatten()

    def _private_terms(self):
        """The same of all three noisy sums, each divided by its noise, which is the best weight."""
        budget = Budget(self.metrics["settings"]["epsilon"], 1e-5, 0, solves_head=True)
        terms, totals = [], []
        for kind in self.seen.keys() & {
            queries.SumDirections,
            queries.SumProducts,
            queries.SumContrasts,
        }:
            query, total = self.seen[kind]
            noise = budget.noise_std(query.purpose)
            each = (self._private_term(query, row, budget) for row in range(len(self.sites)))
            terms.append(torch.stack(list(map(_flat, each))) / noise)
            totals.append(_flat(total) / noise)
        return torch.hstack(terms), torch.cat(totals)

    def _private_term(self, query, row, budget):
        batch = [
            (torch.tensor(self.slides.labels[[row]]), torch.ones(1).double(), self.features[[row]])
        ]
        if isinstance(query, queries.SumDirections):
            return private_head.directions(batch, self.features.shape[1], 2)
        if isinstance(query, queries.SumProducts):
            return private_head.products(batch, query.shrinkage_axes)
        counts = torch.tensor(self.roster[self.sites[row]].counts_in("train"))
        rates = private_head.rates_at_site(query.rates, counts, budget.noise_std("counts"))
        return private_head.contrasts(batch, query.shrinkage_axes, rates)

    def _noisy_histogram(self, kind, split):
        """Few bins single nobody out, so here too the attacker knows all other patients."""
        query, total = self.seen[kind]
        labels, decision = self.slides.labels, query.decision
        predictions = noisy.predictions_of(self.logits, labels, np.arange(len(labels)), decision)
        each = (
            noisy.counted(predictions, only, decision, query.bins) for only in np.eye(len(labels))
        )
        terms = torch.tensor(np.array([own["histograms"].ravel() for own in each]))
        return _informed(terms, _flat(total), self.splits == split)


def _informed(terms, total, is_member):
    """Whether each slide's term is left in a total, after everyone else's is taken out.

    All slides meet the same draw of the noise, so the others' scores would give that draw away. The
    threshold therefore comes from the size of the noise alone.
    """
    rest, lengths = total - terms[is_member].sum(dim=0), terms.norm(dim=1)
    left = terms @ rest / lengths + lengths * torch.from_numpy(is_member)
    return left > max(ndtri(1 - FALSE_HITS) * rest.square().mean().sqrt(), 0.1 * lengths.min())


def _flat(tensors):
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_sites(rows, patients, folder):
    """Deals so many patients out to three sites, at random.

    With real institutions, a test would also find who looks like their patients, member or not.
    """
    chosen = np.random.default_rng(0).permutation(rows)[:patients]
    for number in range(3):
        (table := folder / f"site-{number}/labels.csv").parent.mkdir(parents=True, exist_ok=True)
        with table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["path", "label", "patient"], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(chosen[number::3])
        yield table


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--runs", type=int, default=5, help="of each study with noise")
    arguments = parser.parse_args()
    set_up_process()
    lung, work = arguments.data.resolve() / "tcga-lung", arguments.work.resolve()
    by_patient = {row["patient"]: row for row in rows_of(lung / "labels.csv")}
    rows = [row | {"path": str(lung / row["path"])} for row in by_patient.values()]
    paths = [row["path"] for row in rows]
    means = torch.stack([torch.load(path, weights_only=True).float().mean(dim=0) for path in paths])
    slides = Slides(paths, means, np.array([int(row["label"] == "LUSC") for row in rows]))
    print(f"At ε = 3, no test may find more than {max_membership_tpr(3, 1e-5, FALSE_HITS):.0%}.")
    for title, (patients, flags) in STUDIES.items():
        study = {"data": list(write_sites(rows, patients, work)), "positive": "LUSC"} | flags
        results = []
        for _ in range(1 if flags else arguments.runs):
            shutil.rmtree(run := work / "run", ignore_errors=True)
            with recording() as seen, hushed():
                rehearse(GivenSettings(study, {}), RunFolder(run), lambda folder: None)
            sites = sorted(run.glob("rehearsal/sites/*"))
            results.append(Attacks(slides, seen, run, sites).shares_found())
        print(f"{title}:")
        for test in results[0]:
            print(f"  {test}: {np.mean([own[test] for own in results]):.1%}", flush=True)


if __name__ == "__main__":
    main()
