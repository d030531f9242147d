"""Decides which class names mean cancer: by the user's flags, or by matching a known name."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from oncofed.base.errors import OncofedError
from oncofed.base.wording import counted, did_you_mean, some_of
from oncofed.data.records import Source
from oncofed.data.settings import ALL_CLASSES, MOST_CLASSES, SourceSettings, members_of

# "Tumour" and "abnormal" are absent on purpose: benign lesions are both.
_CANCER = "malignant, malign, cancer, cancerous, carcinoma, positive, pos, true, yes, m, 1"
_NOT_CANCER = (
    "benign, benign without callback, normal, healthy, negative, neg, false, no, b, 0, "
    "non cancer, noncancer, non cancerous, noncancerous, no cancer, not cancer, non malignant"
)
# A test that could not tell is neither, so these are never taken for the opposite of a named class.
_UNDECIDED = re.compile(
    r"\b(indeterminate|equivocal|inconclusive|uncertain|undetermined)\b"
    r"|^(nd|(g|grade|stage|[cp]?[tnm]) ?x)$"  # ND is "not done" or "not detected"
)
_RARE_SHARE = 0.1  # of a DATA's images
USUAL = dict.fromkeys(_CANCER.split(", "), 1) | dict.fromkeys(_NOT_CANCER.split(", "), 0)
BARE_NUMBERS = "The labels are bare numbers. oncofed"


def plain(name: str) -> str:
    """Normalises a name's case, spacing and decimal zeros, which people and spreadsheets vary."""
    name = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
    if number := re.fullmatch(r"(-?\d+)(?:[.,]0+)?", name):
        return number[1]
    return re.sub(r"[\s_]+|(?<=\w)[-\u2010-\u2014](?=\w)", " ", name).strip()


def is_class_name(name: str, settings: SourceSettings) -> bool:
    named = (*settings.positive, *settings.negative, *settings.exclude, *settings.listed_classes)
    return plain(name) in USUAL or plain(name) in map(plain, named)


def assign_labels(
    sources: Sequence[Source], settings: SourceSettings, learnt: Mapping[str, int]
) -> tuple[list[dict[str, int]], list[str]]:
    """Returns each source's labels by `plain` class name, where they can be told, and warnings.

    `learnt` holds the classes that a model was trained with, when it is being evaluated.
    """
    excluded = set(map(plain, settings.exclude))
    classes = [{plain(entry.class_name) for entry in s.entries} - excluded for s in sources]
    flagged = _labels_from_flags(sources, settings)
    sides = set(flagged.values())
    opposite = 1 - min(sides) if len(sides) == 1 else None
    settled = {plain(name): label for name, label in learnt.items()}
    beside = {name for names in classes if names & flagged.keys() for name in names}
    if opposite is not None:
        settled |= dict.fromkeys(beside, opposite)
    stated = {*flagged, *map(plain, learnt)}
    labels, warnings = [], []
    for source, names in zip(sources, classes, strict=True):
        usual = USUAL | {plain(name): label for name, label in source.meanings.items()}
        # One DATA's "1" may be another's "0": a DATA with classes of its own speaks for itself.
        known = (usual | settled if names <= settled.keys() else settled | usual) | flagged
        guessed = {} if opposite is None else dict.fromkeys(names - known.keys(), opposite)
        undecided = set(filter(_UNDECIDED.search, names - stated))
        if opposite is not None and _has_a_usual_opposite(names | beside, flagged, opposite):
            undecided |= names - stated - usual.keys()
        decided = {name: known[name] for name in names & known.keys()} | guessed
        labels.append({name: label for name, label in decided.items() if name not in undecided})
        for name in sorted(names - flagged.keys() - undecided) if opposite is not None else []:
            label = labels[-1][name]
            misspelt = name not in usual and difflib.get_close_matches(name, flagged, cutoff=0.8)
            if misspelt or usual.get(name, label) != label or (name in guessed and len(names) > 1):
                meaning, flag = ("positive", "negative")[:: 1 if label else -1]
                warnings.append(
                    f'{source.path}: class "{name}" counts as {meaning}, as every class without '
                    f"--{flag} does. If that is wrong, name it with --{flag} too."
                )
        if opposite == 0 and names & flagged.keys():
            others = labels[-1].keys() - stated - set(map(plain, source.meanings))
            warnings += _tell_of_the_rest(source, others)
    return labels, warnings


def _has_a_usual_opposite(names: set[str], flagged: Mapping[str, int], opposite: int) -> bool:
    """Says whether a class such as "Negative" is the other side, so that a third is in doubt.

    "0" and "B" may be one of many grades or types, and so count only beside a named "1" or "M".
    """
    is_usual = all(USUAL.get(name) == label for name, label in flagged.items())
    return any(USUAL.get(name) == opposite and (len(name) > 1 or is_usual) for name in names)


def _tell_of_the_rest(source: Source, others: set[str]) -> list[str]:
    """Notes the classes that --positive leaves as not cancer, or warns if a rare one is among them.

    A rare class may be a word for a missing result.
    """
    if len(others) < 2 or others <= USUAL.keys():
        return []
    written = {plain(entry.class_name): entry.class_name for entry in source.entries}
    counts = Counter(plain(entry.class_name) for entry in source.entries)
    listed = [
        f'"{written[n]}" ({counts[n]:,})' for n in sorted(sorted(others), key=counts.__getitem__)
    ]
    message = (
        f"{len(others)} classes count as negative, since --positive does not name them: "
        f"{some_of(listed, 12)}. Leave out any that is no result with --exclude, or confirm them "
        "with --negative."
    )
    if min(counts[name] for name in others) < _RARE_SHARE * len(source.entries):
        return [f"{source.path}: {message}"]
    source.notes.append(message)
    return []


def _labels_from_flags(sources: Sequence[Source], settings: SourceSettings) -> dict[str, int]:
    present = sorted({entry.class_name for source in sources for entry in source.entries})
    empty = (name for source in sources for name in source.meanings)
    known = set(map(plain, (*present, *empty)))
    seen: dict[str, str] = {}
    for flag in ("positive", "negative", "exclude"):
        for name in getattr(settings, flag):
            if plain(name) not in known and plain(name) not in USUAL:
                raise OncofedError(
                    f'--{flag} "{name}" is not a class in the data, which has '
                    f"{some_of(present, 12)}.{did_you_mean(name, present)}"
                )
            if seen.setdefault(plain(name), flag) != flag:
                raise OncofedError(
                    f'"{name}" is under both --{seen[plain(name)]} and --{flag}. Keep one.'
                )
    return {name: int(flag == "positive") for name, flag in seen.items() if flag != "exclude"}


def select_classes(
    sources: Sequence[Source], settings: SourceSettings, *, may_lack: bool
) -> tuple[str, ...]:
    """Returns the classes of --classes in label order. may_lack: the data need not have all."""
    _labels_from_flags(sources, settings)  # refuses a misspelt --exclude
    present = {
        plain(n): n for n in sorted({e.class_name for s in sources for e in s.entries})[::-1]
    }
    excluded = set(map(plain, settings.exclude))
    if settings.classes == ALL_CLASSES:
        classes = tuple(present[name] for name in sorted(present.keys() - excluded))
        if len(classes) > MOST_CLASSES or (len(classes) < 2 and not may_lack):
            raise OncofedError(
                f"--classes all needs from 2 to {MOST_CLASSES} classes, and the data has "
                f"{len(classes):,}: {some_of(classes)}. Check its labels with `oncofed inspect`."
            )
        return classes
    listed = [
        name
        for whole, *parts in members_of(settings.classes)
        for name in ([whole] if plain(whole) in present else parts or [whole])
    ]
    for place, name in enumerate(listed):
        if plain(name) in {*excluded, *map(plain, listed[:place])}:
            raise OncofedError(f'"{name}" is named twice in --classes and --exclude. Keep one.')
        if plain(name) not in present and not may_lack:
            known = sorted(present.values())
            raise OncofedError(
                f'--classes "{name}" is not a class in the data, which has '
                f"{some_of(known, 12)}.{did_you_mean(name, known)}"
            )
    return settings.classes


def ask_about_unlisted(
    source: Source, classes: Sequence[str], listed: Collection[str]
) -> str | None:
    """Returns the question to ask about any other class. listed: the plain names that are known."""
    if not (others := [entry for entry in source.entries if plain(entry.class_name) not in listed]):
        return None
    first, names = others[0], sorted({entry.class_name for entry in others})
    where = f"{source.path}, row {first.row}" if first.row else str(source.path)
    return (
        f'{where}: "{first.class_name}" is not among the classes to tell apart '
        f"({some_of(classes, 12)}).{did_you_mean(first.class_name, classes)} Correct it, or leave "
        f"each such class out with --exclude NAME: {some_of(names, 12)}."
    )


def warn_of_merged_classes(source: Source, labels: Mapping[str, int], into: str) -> list[str]:
    """Warns if several classes all count as positive. Spellings of "malignant" are one class."""
    names = {plain(e.class_name): e.class_name for e in source.entries}
    merged = sorted(name for key, name in names.items() if labels.get(key) == 1)
    if len({plain(name) in USUAL or name for name in merged}) < 2:
        return []
    return [
        f'{source.path}: {len(merged)} classes are merged into "{into}" ({some_of(merged, 8)}), '
        "so the model does not tell them apart. To do that, give --classes all."
    ]


def explain_numbers(source: Source, labels: Mapping[str, int], word: str) -> list[str]:
    """Notes which class is positive if the classes are bare numbers, since publishers differ."""
    counts = Counter(plain(entry.class_name) for entry in source.entries)
    if not counts or not all(name in labels and name.lstrip("-").isdecimal() for name in counts):
        return []
    sides = [
        f"{some_of(names)} as {meaning} ({counted(sum(counts[n] for n in names), 'image')})"
        for label, meaning in ((1, word), (0, f"not {word}"))
        if (names := sorted(name for name in counts if labels[name] == label))
    ]
    remedy = f"If that is wrong, say which is {word} with --positive."
    return [f"{BARE_NUMBERS} took {' and '.join(sides)}. {remedy}"]


def ask_about_unknown(source: Source, labels: Mapping[str, int], word: str) -> str | None:
    """Returns the question to ask about any unlabelled classes. word: for a positive one."""
    unknown = [entry for entry in source.entries if plain(entry.class_name) not in labels]
    if not unknown:
        return None
    first, names = unknown[0], sorted({entry.class_name for entry in unknown})
    where = f"{source.path}, row {first.row}" if first.row else str(source.path)
    remedy = (
        f"Say which classes are {word} with --positive NAME, or which are not with "
        "--negative NAME; --exclude NAME leaves a class out. To tell classes apart instead, list "
        f"them, as in --classes A,B. {source.hint}"
    ).strip()
    if len(names) > 1:
        listed = some_of([f'"{name}"' for name in names], 12)
        return f"{where}: cannot tell which of {listed} are {word}. {remedy}"
    similar = difflib.get_close_matches(plain(first.class_name), USUAL, n=1, cutoff=0.8)
    hint = f' Did you mean "{similar[0]}"?' if similar else ""
    return f'{where}: "{first.class_name}" is not a known label.{hint} {remedy}'
