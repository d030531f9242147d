"""Names each DATA, and the site of each of its entries."""

from collections.abc import Sequence
from pathlib import Path

from oncofed.base.wording import printable
from oncofed.data.records import Entry, Source
from oncofed.data.sources.labels import plain

_GENERIC_NAMES = frozenset({"labels", "label", "manifest", "data", "index", "metadata", "info"})


def entries_with_sites(sources: Sequence[Source]) -> list[tuple[int, Entry, str]]:
    """Gives the sources their names. Returns each entry, with its source's number and its site."""
    for source, name in zip(sources, _names(sources), strict=True):
        source.name = printable(name)
    return [
        (number, entry, site)
        for number, source in enumerate(sources)
        for entry, site in _with_sites(source.entries, source.name, is_alone=len(sources) == 1)
    ]


def _names(sources: Sequence[Source]) -> list[str]:
    """Names each DATA after its folder or table, with as much of its path as makes it unique."""
    places = [
        path if path.is_dir() else path.parent if _is_generic(path) else path.with_suffix("")
        for path in (source.path for source in sources)
    ]
    for depth in (1, 2, 3):
        names = ["/".join(place.parts[-depth:]) for place in places]
        if len(set(names)) == len(names):
            return names
    return [f"{place.name} ({number})" for number, place in enumerate(places, start=1)]


def _is_generic(table: Path) -> bool:
    return table.stem.lower() in _GENERIC_NAMES


def _with_sites(entries: list[Entry], name: str, *, is_alone: bool) -> list[tuple[Entry, str]]:
    spellings: dict[str, str] = {}

    def site_of(entry: Entry) -> str:
        if entry.site is None:
            return name
        site = spellings.setdefault(plain(entry.site), printable(entry.site))
        return site if is_alone else f"{name}: {site}"

    return [(entry, site_of(entry)) for entry in entries]
