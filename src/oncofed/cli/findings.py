"""Prints what `inspect` found, in one screen."""

from oncofed.base.progress import say
from oncofed.base.wording import counted, duration, some_of
from oncofed.data.records import Problem
from oncofed.inference.advice import Advice
from oncofed.inference.inspection import Findings, SourceFindings

_MOST_LISTED = 10


def show_findings(findings: Findings) -> None:
    for source in findings.sources:
        _show_source(source, findings)
    if sizes := sorted(findings.tiles):
        encoder = f", with {findings.encoder}" if findings.encoder else ""
        say(f"Tiles: {sizes[0]:,} to {sizes[-1]:,} a slide, and {sum(sizes):,} in all{encoder}.")
    if findings.sources:
        _show_groups(findings)
    for note in findings.boxes:
        say(note)
    _show_list("Unreadable files", _sentences(findings.unreadable))
    _show_list("Unusable boxes", _sentences(findings.unusable_boxes))


def show_advice(advice: Advice) -> None:
    say("\n" + "\n".join(advice.reasons))
    if advice.command:
        time = f", in about {duration(advice.seconds)} without a GPU" if advice.seconds else ""
        say(f"Next{time}:\n  {advice.command}")


def _show_groups(findings: Findings) -> None:
    copies = findings.copies
    how = "" if findings.searched_for_copies else " (identical pixels only: the search is off)"
    how = " (identical slides only)" if findings.tiles else how
    say(
        f"Copies: {sum(map(len, copies)):,} images are copies of "
        f"{counted(len(copies), 'picture')}{how}."
        if copies
        else f"Copies: none{how}."
    )
    if tiles := sum(map(len, findings.neighbours)):
        say(f"Neighbours: {tiles:,} images share part of their field with another, and its group.")
    say(
        f"Usable: {counted(findings.images, findings.noun)} in "
        f"{counted(findings.groups, 'group')}. A group is one patient's images, with any copies. "
        "It is never in both training and test."
    )
    conflicts = [
        " = ".join(f"{path} ({name})" for path, name in copies.items())
        for copies in findings.conflicts
    ]
    _show_list("Same picture under two labels", conflicts)


def _show_source(source: SourceFindings, findings: Findings) -> None:
    say(f"{source.path}: {source.layout}")
    classes = source.classes
    width = max(map(len, ["Class", *classes]))
    say(f"  {'Class':{width}}  {'Counts as':10}  {findings.noun.title()}s  Patients  Groups")
    for name, counts in list(classes.items())[:20]:
        meaning = findings.counts_as(name, counts.label)
        say(
            f"  {name:{width}}  {meaning:10}  {counts.images:6}  "
            f"{counts.patients or 'unknown':>8}  {counts.groups:6}"
        )
    if source.columns:
        say("  Columns: " + ", ".join(f'{role} = "{n}"' for role, n in source.columns.items()))
    sites = source.sites if len(source.sites) > 1 else {}
    tallies = {"Formats": source.formats, "Sizes": source.sizes, "Sites": sites}
    for title, tally in (tallies | {"Splits": source.splits}).items():
        if tally:
            say(f"  {title}: {some_of([f'{value} ({n:,})' for value, n in tally.items()], 4)}")
    if source.tied_by:
        say(f"  Kept together by: {', '.join(source.tied_by)}")
    for note in source.notes:
        say(f"  {note}")
    _show_list("  Unusable rows", _sentences(source.unusable_rows))
    _show_list("  Rows without a file", _sentences(source.rows_without_file))
    _show_list("  Images without a label", source.files_without_row)
    if others := source.not_images:
        say(f"  Not images, so not used: {len(others):,}, such as {others[0]}")
    say("")


def _sentences(problems: list[Problem]) -> list[str]:
    return [f"{problem.where}: {problem.cause}" for problem in problems]


def _show_list(title: str, items: list[str]) -> None:
    if items:
        rest = "; --json lists them all" if len(items) > _MOST_LISTED else ""
        say(f"{title} ({len(items):,}{rest}):")
        for item in items[:_MOST_LISTED]:
            say(f"    {item}")
