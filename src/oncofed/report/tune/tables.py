"""The tables and findings of `oncofed tune`."""

from oncofed.base.wording import some_of
from oncofed.report.compare import words as grid_words
from oncofed.report.compare.tables import finished_rows, inflated, mean, published, with_interval
from oncofed.report.scores import NAMES
from oncofed.report.table import Table
from oncofed.runs.results.grid import TuningResults

_SCORES = ("accuracy", "weighted_precision", "weighted_recall", "weighted_f1", "auc")
_NOT_SETTINGS = ("model", "scheme", "file", "validation_loss", "validation_f1")


def tables_of(results: TuningResults) -> dict[str, Table]:
    tables = {"optima": optima(results)}
    if not results.rows:
        return tables
    scores = list(dict.fromkeys([*_SCORES, results.settings["score"]]))
    titles = [NAMES[name] for name in scores]
    tables["scores"] = Table(
        ["Model", "Scheme", *titles],
        [
            [
                c.condition["model"],
                arm.arm["scheme"],
                *(with_interval(arm.compared[n]) for n in scores),
            ]
            for c in results.conditions
            for arm in c.arms
        ],
    )
    tables["over-models"] = Table(
        ["Scheme", *titles],
        [[name, *(with_interval(s[n]) for n in scores)] for name, s in results.over_models.items()],
    )
    tables["combined"] = Table(
        ["Combined, less", f"Difference in {grid_words.score_name(results)}", "p"],
        [
            [name, with_interval(gap, signed=True), gap.p]
            for name, gap in results.combined_less.items()
        ],
    )
    tables["inflated"] = inflated(results, ["Model", "Scheme"], ("accuracy", "weighted_f1", "auc"))
    if results.settings["published"]:
        tables["published"] = _beside_published(results)
    return tables


def optima(results: TuningResults) -> Table:
    searched = [name for name in results.schemes[0] if name not in _NOT_SETTINGS]
    names = ["model", "scheme", *searched, "validation_loss", "validation_f1"]
    header = [name.replace("_", " ").capitalize().replace("f1", "F1") for name in names]
    if not results.trials:
        header[-2:] = [f"{title}, as given" for title in header[-2:]]
    rows = [
        [_rate(row[n]) if n == "learning_rate" else row[n] for n in names]
        for row in results.schemes
    ]
    return Table(header, rows)


def _beside_published(results: TuningResults) -> Table:
    f1_here = {
        (c.condition["model"], arm.arm["scheme"]): [
            arm.compared["weighted_f1"].mean,
            mean(finished_rows(results, arm), "inflated_weighted_f1"),
        ]
        for c in results.conditions
        for arm in c.arms
    }
    rates = {(row["model"], row["scheme"]): row["learning_rate"] for row in results.schemes}
    rows = []
    for row in published("transfer"):
        matches = (k for k in f1_here if k[0] == row["model"] and row["scheme"][:4] in k[1].lower())
        key = next(matches, ("", ""))
        cells = [_rate(float(row["learning_rate"])), _rate(rates.get(key)), float(row["f1"])]
        rows.append([row["model"], row["scheme"], *cells, *f1_here.get(key, [None, None])])
    header = ["Model", "Scheme", "Rate, published", "Rate, here", "F1, published", "F1, here"]
    if all(row[-1] is None for row in rows):
        return Table(header, [row[:-1] for row in rows])
    return Table([*header[:-1], "F1, held out here", "F1, inflated here"], rows)


def _rate(rate: float | None) -> str | None:
    return None if rate is None else f"{rate:.2e}"


def answer(results: TuningResults) -> str:
    """Says whether the combined setting did better than the others."""
    gaps = {n: with_interval(gap) for n, gap in results.combined_less.items()}
    if not gaps and results.trials:
        return "The best settings that the search found."
    if not gaps:
        return f"The given settings{', in a federation' if results.rows else ''}."
    if _are_all_in_doubt(results):
        return "Every model raised an alarm, so these runs say nothing about the schemes."
    if not any(gap.interval for gap in gaps.values()):
        return "These runs cannot say whether the combined setting is better."
    better, worse = ([name for name, gap in gaps.items() if gap.sign == s] for s in (1, -1))
    if len(better) == len(gaps):
        return "The combined setting did clearly better than every other."
    tied, unjudged = (
        [n for n, gap in gaps.items() if not gap.sign and bool(gap.interval) == has]
        for has in (True, False)
    )
    if len(tied) == len(gaps):
        return "The combined setting did no better than the others: it is a tie."
    kinds = {"did clearly better than": better, "did clearly worse than": worse}
    kinds |= {"tied with": tied, "could not be compared with": unjudged}
    parts = [f"{words} {some_of(names)}" for words, names in kinds.items() if names]
    return f"The combined setting {'; it '.join(parts)}."


def _are_all_in_doubt(results: TuningResults) -> bool:
    return all(row.get("alarms") or row["problem"] for row in results.rows)


def recommendation(results: TuningResults) -> str:
    if results.recommended:
        rows, where = [entry.given for entry in results.recommended], "in the federation"
    elif results.trials and len({row["scheme"] for row in results.schemes}) == 1:
        rows, where = results.schemes, "in the search"
    else:
        return "Each scheme has a study file in schemes/, for oncofed train --config."
    choice = min(rows, key=lambda row: row["validation_loss"])
    key = choice["model"], choice["scheme"]
    file = next(row["file"] for row in results.schemes if (row["model"], row["scheme"]) == key)
    is_weak = results.recommended and _are_all_in_doubt(results)
    return (
        f"{'The least bad' if is_weak else 'Recommended'}, for the least validation loss {where}: "
        f"{key[0]} with the scheme {key[1]}. Its study file, for oncofed train --config, is {file}."
    )


def findings(results: TuningResults) -> list[str]:
    sentences = [answer(results), *grid_words.cautions(results)] if results.rows else []
    if any(row.get("inflated_accuracy") is not None for row in results.rows):
        sentences.append(grid_words.leak_notice(results))
    return [*sentences, recommendation(results)]
