"""The report's section on subgroups: a table, and what their tests found."""

from oncofed.base.wording import listed, printable
from oncofed.data.columns.subgroups import BLANK, OTHER
from oncofed.metrics.heterogeneity import FEWEST_PATIENTS, TESTED
from oncofed.report.run.tables import count_headings, counts_of, score_headings
from oncofed.report.scores import WITH_INTERVALS, estimate
from oncofed.report.table import Table, p_value
from oncofed.runs.results.model import OfOneModel

_ALPHA = 0.05  # the significance level


def table(results: OfOneModel) -> Table:
    rows = [
        [column, value, *counts_of(results, scored), *(estimate(scored, s) for s in TESTED)]
        for column, values in results.subgroups.items()
        for value, scored in values.items()
    ]
    header = ["Column", "Subgroup", *count_headings(results), *score_headings(results)]
    return Table(header, rows, f"Scores in subgroups{WITH_INTERVALS}")


def findings(results: OfOneModel) -> list[str]:
    """Returns a sentence for each column, on the scores that differ between its subgroups."""
    sentences = []
    for column, tests in results.subgroup_tests.items():
        n_subgroups = len(results.subgroups[column].keys() - {BLANK, OTHER})
        tested = {
            score: (test.p, _with_p(score, test.p, len(test.compared), n_subgroups))
            for score, test in tests.items()
            if test.p is not None
        }
        parts = {
            "differs in": [text for p, text in tested.values() if p < _ALPHA],
            "shows no clear difference in": [text for p, text in tested.values() if p >= _ALPHA],
            "has too few patients to be compared in": [_title(s) for s in tests if s not in tested],
        }
        clauses = [f"{verb} {listed(scores)}" for verb, scores in parts.items() if scores]
        sentences.append(f"By {printable(column)}, the model {'; it '.join(clauses)}.")
        groups = results.subgroups[column].items()
        if single := [value for value, scored in groups if sum(map(bool, scored.test.sizes)) == 1]:
            sentences[-1] += (
                f" Only one class was scored in {listed(map(printable, single))}, so a score that "
                "takes several is left out there."
            )
    return sentences


def method(results: OfOneModel) -> str:
    withheld = "Sites withhold subgroups of few patients, so the rows may not add up. "
    if results.has_noisy_scores:
        withheld = "These counts have noise, and a subgroup that it would swamp is not shown. "
    return (withheld if results.is_from_sums else "") + (
        f"A test compares the subgroups with at least {FEWEST_PATIENTS} patients of each class "
        "that its score reads, and not the blanks. Each p is corrected for all these tests "
        "(Bonferroni). No clear difference is no proof of equality: see how wide the intervals are."
    )


def _title(score: str) -> str:
    return "AUC" if score == "auc" else score


def _with_p(score: str, p: float, compared: int, n_subgroups: int) -> str:
    among = f", among {compared} of {n_subgroups} subgroups" if compared < n_subgroups else ""
    return f"{_title(score)} ({p_value(p)}{among})"
