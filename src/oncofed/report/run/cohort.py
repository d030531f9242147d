"""Describes the cohort: tables by site and split, and a flow diagram of what was left out."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oncofed.base.grouping import gather
from oncofed.base.wording import counted
from oncofed.data.records import SPLITS
from oncofed.report.figures import BLUE, GREY, WIDTH
from oncofed.report.labels import totals_by_label
from oncofed.report.scores import heading_of
from oncofed.report.table import Share, Table
from oncofed.report.targets import target_report
from oncofed.runs.results import AnyModel
from oncofed.runs.results.one_model import CohortPart

_MOST_SITES = 6  # that each get a column
_TITLES = {"train": "Training", "validation": "Validation", "test": "Test"}


def tables(results: AnyModel) -> dict[str, Table]:
    return {"cohort": _by_site(results), "characteristics": _characteristics(results)}


def _split_title(results: AnyModel, split: str) -> str:
    return "All folds" if results.is_cross_validated else _TITLES[split]


def _by_site(results: AnyModel) -> Table:
    patients = {(part.site, part.split): part.patients for part in results.cohort}
    columns = target_report(results).cohort_columns
    rows: list[list[Any]] = []
    for site, scored in results.sites.items():
        for split, counts in scored.counts.items():
            if counts.images:
                shares = (
                    Share(counts.by_label[label], None, total=counts.images)
                    for label in columns.values()
                )
                rows.append(
                    [
                        site,
                        _split_title(results, split),
                        patients.get((site, split)),
                        counts.images,
                        *shares,
                    ]
                )
    header = [
        "Site",
        "Split",
        "Patients" if results.data.images_with_patient else "Groups",
        heading_of(results),
        *columns,
    ]
    if not patients:  # which a real site does not count by split
        header, rows = header[:2] + header[3:], [row[:2] + row[3:] for row in rows]
    note = f"A patient includes copies of their {results.data.noun}s."
    if results.has_noisy_scores:
        note = "These counts have noise, and a small one may be far from the truth."
    return Table(header, rows, f"The cohort, by site and split. {note}")


def _characteristics(results: AnyModel) -> Table:
    parts = results.cohort
    columns = {"All": parts}
    by_split, by_site = gather(parts, lambda p: p.split), gather(parts, lambda p: p.site)
    if len(by_split) > 1:
        columns |= {_TITLES[split]: by_split[split] for split in SPLITS if split in by_split}
    if 1 < len(by_site) <= _MOST_SITES:
        columns |= {f"At {site}": group for site, group in by_site.items()}

    def share(group: Sequence[CohortPart], column: str, value: str) -> Share:
        total = sum(sum(part.values[column].values()) for part in group)
        return Share(sum(part.values[column][value] for part in group), None, total=total)

    rows = [
        [column, value, *(share(group, column, value) for group in columns.values())]
        for column, values in (parts[0].values if parts else {}).items()
        for value in values
    ]
    return Table(
        ["Column", "Value", *columns],
        rows,
        f"The {results.data.noun}s, by the columns of their table.",
    )


def left_out(results: AnyModel) -> dict[str, int]:
    """Counts the files or rows that were left out, for each reason."""
    settings, reasons = results.settings, dict(results.data.left_out or {})
    used = sum(counts.images for site in results.sites.values() for counts in site.counts.values())
    causes = {
        "match_sizes": "to match the sizes of the data sets",
        "scenario": "to keep the scenario's class ratios",
        "split_by_image": "as copies of training images",
        "fold": "tied to the site that is tested",
    }
    if (unused := results.data.images - used) > 0:
        why = " or ".join(words for name, words in causes.items() if settings.get(name))
        reasons[why or "for training and validation"] = unused
    return reasons


def flow(results: AnyModel) -> Figure:
    """Draws the flow diagram, from all that was listed to each split."""
    data, reasons = results.data, left_out(results)
    pairs = (pair for site in results.sites.values() for pair in site.counts.items())
    splits = {
        _split_title(results, split): totals_by_label(counts for _, counts in group)
        for split, group in gather(pairs, lambda pair: pair[0]).items()
    }
    listed, used = data.images + sum((data.left_out or {}).values()), sum(map(sum, splits.values()))
    lines = [f"{count:,} {reason}" for reason, count in reasons.items()]
    if data.left_out is None:
        lines.append("only each site knows which files")
    gap = 0.5 + 0.19 * len(lines)  # in inches, as are all positions
    figure = Figure((WIDTH, height := 2.0 + gap))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))
    axes.set_axis_off()
    middle, row_y = WIDTH / 2 - 0.9, 0.55 + gap
    _box(
        axes,
        middle,
        0.25,
        f"{counted(listed, data.noun)} {'read' if data.left_out is None else 'listed'}",
    )
    _box(
        axes,
        middle + 0.7,
        0.4 + gap / 2,
        "\n".join(["Left out:", *lines]) if lines else "None left out",
        "left",
    )
    _arrow(axes, (middle, 0.43), (middle, row_y - 0.18))
    _arrow(axes, (middle, 0.4 + gap / 2), (middle + 0.6, 0.4 + gap / 2))
    copies = ", with augmented copies" if results.settings.get("fill_with_copies") else ""
    _box(
        axes,
        middle,
        row_y,
        f"{counted(used, data.noun)} at {counted(len(results.sites), 'site')}{copies}",
    )
    for index, (title, totals) in enumerate(splits.items()):
        x = middle + 2.4 * (index - (len(splits) - 1) / 2)
        positives = target_report(results).positives(totals, "\n{}")
        _box(axes, x, row_y + 1.07, f"{title}\n{counted(sum(totals), data.noun)}{positives}")
        _arrow(axes, (middle, row_y + 0.18), (x, row_y + 0.72))
    return figure


def _box(axes: Axes, x: float, y: float, text: str, aligned: str = "center") -> None:
    edge = BLUE if aligned == "center" else GREY
    frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": edge}
    axes.text(x, y, text, ha=aligned, va="center", size=9.5, bbox=frame)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "shrinkA": 0})
