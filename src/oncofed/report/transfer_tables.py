"""The tables and findings of `oncofed tune`."""

from oncofed.errors import some_of
from oncofed.report import grid_words
from oncofed.report.grid_tables import published, with_interval
from oncofed.report.table import Table
from oncofed.report.tables import NAMES, Metrics

_SCORES = ("accuracy", "weighted_precision", "weighted_recall", "weighted_f1", "auc")
_NOT_SETTINGS = ("model", "scheme", "file", "validation_loss", "validation_f1")


def tables_of(metrics: Metrics) -> dict[str, Table]:
    tables = {"optima": optima(metrics)}
    if not metrics["results"]:
        return tables
    shown = list(dict.fromkeys([*_SCORES, metrics["settings"]["score"]]))
    titles = [NAMES[name] for name in shown]
    tables["scores"] = Table(
        ["Model", "Scheme", *titles],
        [
            [
                c["condition"]["model"],
                arm["arm"]["scheme"],
                *(with_interval(arm["compared"][n]) for n in shown),
            ]
            for c in metrics["conditions"]
            for arm in c["arms"]
        ],
    )
    tables["over-models"] = Table(
        ["Scheme", *titles],
        [
            [name, *(with_interval(s[n]) for n in shown)]
            for name, s in metrics["over_models"].items()
        ],
    )
    tables["combined"] = Table(
        ["Combined, less", f"Difference in {grid_words.score_name(metrics)}", "p"],
        [
            [name, with_interval(gap, signed=True), gap["p"]]
            for name, gap in metrics["combined_less"].items()
        ],
    )
    if metrics["settings"]["published"]:
        tables["published"] = _beside_published(metrics)
    return tables


def optima(metrics: Metrics) -> Table:
    searched = [name for name in metrics["schemes"][0] if name not in _NOT_SETTINGS]
    names = ["model", "scheme", *searched, "validation_loss", "validation_f1"]
    header = [name.replace("_", " ").capitalize().replace("f1", "F1") for name in names]
    rows = [
        [f"{row[n]:.2e}" if n == "learning_rate" else row[n] for n in names]
        for row in metrics["schemes"]
    ]
    return Table(header, rows)


def _beside_published(metrics: Metrics) -> Table:
    ours = {
        (c["condition"]["model"], arm["arm"]["scheme"]): arm["compared"]["weighted_f1"]["mean"]
        for c in metrics["conditions"]
        for arm in c["arms"]
    }
    rates = {(row["model"], row["scheme"]): row["learning_rate"] for row in metrics["schemes"]}
    rows = []
    for row in published("transfer"):
        alike = (k for k in ours if k[0] == row["model"] and row["scheme"][:4] in k[1].lower())
        key = next(alike, ("", ""))
        cells = [float(row["learning_rate"]), rates.get(key), float(row["f1"]), ours.get(key)]
        rows.append([row["model"], row["scheme"], *cells])
    header = [f"{what}, {where}" for what in ("Rate", "F1") for where in ("published", "here")]
    return Table(["Model", "Scheme", *header], rows)


def answer(metrics: Metrics) -> str:
    """Did the combined setting do better than the others?"""
    gaps = {n: with_interval(gap) for n, gap in metrics.get("combined_less", {}).items()}
    if not gaps:
        return "The best settings that the search found."
    if all(row.get("alarms") or row["problem"] for row in metrics["results"]):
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


def recommendation(metrics: Metrics) -> str:
    if recommended := metrics.get("recommended"):
        choice, where = (
            min(recommended, key=lambda row: row["validation_loss"]),
            "in the federation",
        )
    elif len({row["scheme"] for row in metrics["schemes"]}) == 1:
        choice, where = (
            min(metrics["schemes"], key=lambda row: row["validation_loss"]),
            "in the search",
        )
    else:
        return "Each scheme has a study file in schemes/, for oncofed train --config."
    key = choice["model"], choice["scheme"]
    file = next(row["file"] for row in metrics["schemes"] if (row["model"], row["scheme"]) == key)
    return (
        f"Recommended, for the least validation loss {where}: {key[0]} with the scheme {key[1]}. "
        f"Its study file, for oncofed train --config, is {file}."
    )


def findings(metrics: Metrics) -> list[str]:
    said = [answer(metrics), *grid_words.cautions(metrics)] if metrics["results"] else []
    return [*said, recommendation(metrics)]
