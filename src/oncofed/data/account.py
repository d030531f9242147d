"""What a survey found, as a run records it and warns of it."""

from typing import Any

from oncofed.data.audit import audit
from oncofed.data.groups import gather
from oncofed.data.labels import plain
from oncofed.data.manifest import Image
from oncofed.data.phantoms import holds_phantoms
from oncofed.data.survey import Survey
from oncofed.errors import counted, some_of


def survey_warnings(found: Survey) -> list[str]:
    warnings = audit(found)
    if skipped := found.unusable:
        number = counted(len(skipped), "unusable file or row", "unusable files or rows")
        warnings.append(f"--skip-unreadable left out {number}: {some_of(skipped, 3, ' ')}")
    return warnings


def account_of(found: Survey, searched: bool) -> dict[str, Any]:
    images = found.images
    by_name = gather(images, lambda image: plain(image.class_name))
    meanings = {name: {image.label for image in held} for name, held in by_name.items()}
    return {
        "scenario": None,
        "sources": [{"path": str(s.path), "layout": s.layout} for s in found.sources],
        "class_names": {image.class_name: image.label for image in _by_class(images)},
        "ambiguous_classes": sorted(name for name, labels in meanings.items() if len(labels) > 1),
        "images": len(images),
        "groups": len({image.group for image in images}),
        "images_with_patient": sum(image.patient is not None for image in images),
        "searched_for_copies": searched,
        "images_with_copies": sum(map(len, found.copies)),
        "skipped": [str(problem) for problem in found.unusable],
        "conflicts": [[str(image.path) for image in copies] for copies in found.conflicts],
        "notes": [f"{s.path.name}: {note}" for s in found.sources for note in s.notes],
        "synthetic": any(map(holds_phantoms, {image.path.parent for image in images})),
    }


def _by_class(images: list[Image]) -> list[Image]:
    return sorted(images, key=lambda image: (image.label, image.class_name))
