"""Makes sites' class names mean the same: merges spellings of one name, or asks about them."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from scipy.cluster.hierarchy import DisjointSet

from oncofed.base.grouping import gather
from oncofed.base.wording import some_of
from oncofed.data.records import Source
from oncofed.data.settings import ALL_CLASSES, MOST_CLASSES, SourceSettings
from oncofed.data.sources.labels import USUAL, plain
from oncofed.data.tables.categories import scale_and_rank


def merge_spellings(
    sources: Sequence[Source],
    settings: SourceSettings,
    learnt: Iterable[str],
    *,
    is_real_site: bool,
) -> list[str]:
    """Renames "G2" and "grade II" to "Grade 2", and returns questions on what is in doubt.

    A bare "2" is that grade only if the bare numbers are exactly the named ones, since a site may
    count from 0. At a real site no row may decide how another is read, so it is asked about.
    """
    stated = {plain(name): name for name in (*learnt, *_user_classes(settings))}
    counts = Counter(entry.class_name for source in sources for entry in source.entries)
    usual = [] if settings.classes else [name for name in USUAL if not name.isdecimal()]
    spellings = [*stated.values(), *usual, *sorted(counts, key=lambda name: (-counts[name], name))]
    keys, questions = {name: scale_and_rank(name) for name in spellings}, []
    scales = {scale for scale, _ in keys.values() if scale}
    bare = {name: rank for name, (scale, rank) in keys.items() if scale == ""}
    ranks = {rank for scale, rank in keys.values() if scale}
    are_settled = all(plain(name) in stated for name in bare) and (
        not settings.classes or all(plain(name) in stated for name in keys if keys[name][0])
    )
    are_usual = not settings.classes and all(plain(name) in USUAL for name in bare)
    if len(scales) == 1 and ranks & set(bare.values()) and not are_usual:
        if ranks == set(bare.values()) and not is_real_site:
            keys |= {name: (min(scales), rank) for name, rank in bare.items()}
        elif not (are_settled or (settings.positive and settings.negative)):
            worded = sorted({plain(name): name for name in keys if keys[name][0]}.values())
            questions.append(
                f"Some labels are {some_of(worded)}, and others are {some_of(sorted(bare))}, which "
                "may or may not be the same classes. Write each class one way in every table."
            )

    def oddness(name: str) -> tuple[bool, bool, bool]:
        """Ranks spellings: the user's own comes first, and then one such as "Grade 2"."""
        scale, rank = keys[name]
        return plain(name) not in stated, name in bare, plain(name) != f"{scale} {rank}"

    best = {
        key: min(names, key=oddness) for key, names in gather(spellings, keys.__getitem__).items()
    }
    for source in sources:
        renamed = {
            name: best[keys[name]]
            for name in sorted({entry.class_name for entry in source.entries})
            if plain(name) not in (*stated, *USUAL.keys() - {"0", "1"}, plain(best[keys[name]]))
            if not (source.meanings or (are_usual and name in bare))
        }
        source.entries = [
            replace(e, class_name=renamed[e.class_name]) if e.class_name in renamed else e
            for e in source.entries
        ]
        if renamed:
            pairs = some_of([f'"{old}" as "{new}"' for old, new in renamed.items()], 12)
            source.notes.append(f"Spellings of one class are merged: {pairs}.")
    return questions


def compare_sites(
    sources: Sequence[Source], labels: Sequence[Mapping[str, int]], settings: SourceSettings
) -> tuple[list[str], list[str]]:
    """Returns questions and warnings about sites that seem to name the same classes differently."""
    sites: dict[str, dict[str, int | None]] = defaultdict(dict)  # each class's label
    written: dict[str, str] = {}
    for source, label_of in zip(sources, labels, strict=True):
        for site, name in sorted({(e.site or "", e.class_name) for e in source.entries}):
            title = f'the site "{site}"' if site else str(source.path)
            if not source.meanings:
                sites[title][plain(name)] = label_of.get(plain(name))
                written.setdefault(plain(name), name)
    # A site of one class shows nothing of what it would call the others.
    mixed = {title: classes for title, classes in sites.items() if len(classes) > 1}
    if len(written) > 2 * MOST_CLASSES:
        return [], []

    def shown(names: Collection[str]) -> str:
        return some_of([f'"{written[name]}"' for name in sorted(names)])

    stated = set(map(plain, _user_classes(settings)))
    if shifted := _shifted_numbers(mixed, stated):
        return [shifted], []
    if settings.classes == ALL_CLASSES:
        remedy = "Write each class one way; or, if they do differ, list them all in --classes."
        questions, warnings = _among_all_classes(mixed, written, remedy)
        if mixed and (lone := written.keys() - {n for names in mixed.values() for n in names}):
            warnings.append(
                f"Only sites of one class have {shown(lone)}, which may be their name for another "
                f"class. {remedy}"
            )
        return questions, warnings
    if settings.classes or bool(settings.positive) == bool(settings.negative):
        return [], []
    flag, other = ("positive", "negative") if settings.positive else ("negative", "positive")
    known = {n for names in sites.values() if stated & names.keys() for n in names} | USUAL.keys()
    questions, warnings = [], []
    for title, classes in mixed.items():
        if stated.isdisjoint(classes) and len(set(classes.values())) == 1:
            unknown = classes.keys() - known
            doubt = (
                f"No class of {title} is under --{flag}, and no site that has such a class has "
                f"{shown(unknown)}. If that is another spelling, add it to --{flag}; if not, name "
                f"the other classes with --{other}."
            )
            if unknown:
                (questions if unknown == classes.keys() else warnings).append(doubt)
    return questions, warnings


def _shifted_numbers(sites: Mapping[str, Mapping[str, int | None]], stated: set[str]) -> str | None:
    """Asks about two sites that seem to count the same classes from different numbers.

    sites: each site's labels, by class. stated: the classes that the user's flags name.
    """
    # 9 and above are left out, as codes for unknown that every site may share.
    numbers = {
        title: tuple(sorted(int(name) for name in classes if re.fullmatch("[0-8]", name)))
        for title, classes in sites.items()
    }
    labels = {title: tuple(sites[title][str(n)] for n in numbers[title]) for title in sites}
    alike = gather(sites, lambda title: (numbers[title], labels[title])).values()
    for one, other in combinations([first for first, *_ in alike if len(numbers[first]) > 1], 2):
        of_one, of_other = numbers[one], numbers[other]
        both, shift = {*of_one, *of_other}, of_other[0] - of_one[0]
        if (
            shift
            and of_other == tuple(number + shift for number in of_one)
            and labels[one] != labels[other]
            and not set(map(str, both)) <= stated
            and not any(both <= set(at_site) for at_site in numbers.values())
        ):
            return (
                f"The labels of {one} are {some_of(of_one, 9)}, and those of {other} are "
                f"{some_of(of_other, 9)}, so one number may mean different classes. Number them "
                "alike; or, if each number means the same at both, name every one with --positive "
                "and --negative, or in --classes."
            )
    return None


def _among_all_classes(
    sites: Mapping[str, Collection[str]], written: Mapping[str, str], remedy: str
) -> tuple[list[str], list[str]]:
    def described(title: str) -> str:
        return f"{title} has {some_of([written[name] for name in sorted(sites[title])])}"

    pairs = {pair for classes in sites.values() for pair in combinations(sorted(classes), 2)}
    linked = DisjointSet(name for pair in sorted(pairs) for name in pair)
    for pair in pairs:
        linked.merge(*pair)
    if linked.n_subsets > 1:
        one, other, *_ = gather(sites, lambda title: linked[min(sites[title])]).values()
        apart = f"{described(one[0])}, and {described(other[0])}"
        return [f"Some sites share no class with the others: {apart}. {remedy}"], []
    disjoint = [pair for pair in combinations(sorted(linked), 2) if pair not in pairs]
    alike = [pair for pair in disjoint if _look_alike(*pair)]
    listed = some_of([f'"{written[a]}" and "{written[b]}"' for a, b in alike or disjoint], 4, "; ")
    doubt = f"No site has both {listed}, so those may be two names of one class. {remedy}"
    return [doubt] * bool(alike), [doubt] * bool(disjoint and not alike)


def _user_classes(settings: SourceSettings) -> tuple[str, ...]:
    classes = () if settings.classes == ALL_CLASSES else settings.listed_classes
    return (*settings.positive, *settings.negative, *settings.exclude, *classes)


def _look_alike(one: str, other: str) -> bool:
    """Says whether one name is the other misspelt, cut short, or given by its initials."""
    short, long = sorted((one, other), key=len)
    if re.findall(r"\d+|\b\w\b|[-+]", short) != re.findall(r"\d+|\b\w\b|[-+]", long):
        return False
    return (
        (len(short) > 3 and long.startswith(short))
        or short == "".join(word[0] for word in long.split())
        or (difflib.SequenceMatcher(None, short, long).ratio() > 0.9 and short[0] == long[0])
    )
