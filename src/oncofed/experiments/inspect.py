"""Says what is in the data and what is wrong with it, without training."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from oncofed.data.audit import audit
from oncofed.data.cache import Cache
from oncofed.data.groups import gather
from oncofed.data.manifest import Image, Problem, Source
from oncofed.data.pixels import prepared
from oncofed.data.preview import write_previews
from oncofed.data.survey import UNKNOWN, Survey, survey
from oncofed.errors import OncofedError
from oncofed.files import check_replaceable, write_csv
from oncofed.study import Inspection

_MANIFEST = ("path", "label", "group")


def inspect(
    data: Sequence[Path], settings: Inspection, manifest: Path | None, preview: Path | None
) -> dict[str, Any]:
    if manifest:
        check_replaceable(manifest, _MANIFEST, "--manifest")
    if preview in data:
        raise OncofedError(f"--preview {preview} is a DATA. Name a folder of its own.")
    cache, view = Cache(), prepared(settings)
    found = survey(data, settings, cache, [view], settings.reading_threads, strict=False)
    if manifest:
        if manifest in {source.path for source in found.sources}:
            raise OncofedError(
                f"--manifest {manifest} would replace the labels. Name another file."
            )
        rows = [
            (str(i.path), i.class_name if i.label == UNKNOWN else i.label, i.group)
            for i in found.images
        ]
        write_csv(manifest, _MANIFEST, rows)
    if preview:
        write_previews(_all_images(found), cache, view, preview)
    return _described(found, settings)


def _all_images(found: Survey) -> list[Image]:
    return found.images + [image for copies in found.conflicts for image in copies]


def _described(found: Survey, settings: Inspection) -> dict[str, Any]:
    by_source = gather(_all_images(found), lambda image: image.source)
    return {
        "images": len(found.images),
        "groups": len({image.group for image in found.images}),
        "sources": [_source(s, by_source.get(n, [])) for n, s in enumerate(found.sources)],
        "searched_for_copies": settings.find_copies,
        "copies": [[str(image.path) for image in copies] for copies in found.copies],
        "conflicts": [{str(i.path): i.class_name for i in copies} for copies in found.conflicts],
        "unreadable": _problems(found.unreadable),
        "warnings": found.questions + audit(found),
    }


def _source(source: Source, images: list[Image]) -> dict[str, Any]:
    def tally(values: Iterable[object]) -> dict[str, int]:
        return {str(value): count for value, count in Counter(values).most_common() if value}

    classes = gather(images, lambda image: image.class_name)
    return {
        "path": str(source.path),
        "layout": source.layout,
        "columns": source.columns,
        "images": len(images),
        "patients": _patients(images),
        "classes": {
            name: {
                "label": None if held[0].label == UNKNOWN else held[0].label,
                "images": len(held),
                "patients": _patients(held),
                "groups": len({image.group for image in held if image.group}),
            }
            for name, held in sorted(classes.items())
        },
        "sites": tally(image.site for image in images),
        "splits": tally(image.split for image in images),
        "formats": tally(image.facts.format for image in images),
        "sizes": tally(f"{image.facts.width}x{image.facts.height}" for image in images),
        "unusable_rows": _problems(source.unusable_rows),
        "rows_without_file": _problems(source.rows_without_file),
        "files_without_row": list(map(str, source.files_without_row)),
        "not_images": list(map(str, source.ignored)),
        "notes": source.notes,
    }


def _patients(images: list[Image]) -> int | None:
    return len({image.patient for image in images if image.patient}) or None


def _problems(problems: list[Problem]) -> list[dict[str, str]]:
    return [{"where": problem.where, "cause": problem.cause} for problem in problems]
