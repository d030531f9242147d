"""The stage before a run that needs all the data at once: reading, dealing out and splitting."""

import hashlib
from dataclasses import dataclass
from typing import Any

from oncofed.data.audit import audit
from oncofed.data.cache import Cache
from oncofed.data.deal import deal
from oncofed.data.examples import Examples, Look
from oncofed.data.groups import class_counts, gather
from oncofed.data.manifest import SPLITS, Image, Split
from oncofed.data.phantoms import holds_phantoms
from oncofed.data.pixels import prepared
from oncofed.data.scenario import deal_scenario, site_plans
from oncofed.data.split import split
from oncofed.data.survey import Survey, survey
from oncofed.errors import OncofedError, counted, some_of
from oncofed.study import Study


@dataclass(frozen=True)
class Partition:
    sites: dict[str, list[Image]]
    looks: dict[str, Look]
    account: dict[str, Any]  # of the data, for metrics.json
    warnings: list[str]
    cache: Cache
    study: Study

    @property
    def images(self) -> list[Image]:
        return [image for images in self.sites.values() for image in images]

    def examples(self, sites: list[str], split: Split) -> Examples:
        images = [image for site in sites for image in self.sites[site] if image.split == split]
        looks = self.looks
        if split != "train" and not self.study.distort_held_out:
            looks = {site: Look(look.clahe) for site, look in looks.items()}
        return Examples(images, looks, self.cache, prepared(self.study), self.study.seed)

    def counts(self, site: str) -> dict[str, dict[str, int]]:
        by_split = gather(self.sites[site], lambda image: image.split)
        return {name: named_counts(by_split.get(name, [])) for name in SPLITS}

    def fingerprint(self) -> str:
        """Changes with any image, label, group or place, but not with where the files lie."""
        rows = (f"{i.facts.digest} {i.label} {i.group} {i.split} {i.site!a}" for i in self.images)
        return hashlib.sha256(
            "\n".join([*map(ascii, self.sites), *sorted(rows)]).encode()
        ).hexdigest()


def named_counts(images: list[Image]) -> dict[str, int]:
    return dict(zip(("not_cancer", "cancer"), class_counts(images).tolist(), strict=True))


def partition(study: Study) -> Partition:
    if not study.data:
        raise OncofedError(
            "No DATA was given. Name a folder or a label table, or set data = [...]."
        )
    plans = site_plans(study.scenario) if study.scenario else {}
    cache = Cache()
    found = survey(study.data, study, cache, [prepared(study)], study.reading_threads, strict=True)
    account, warnings = account_of(found, study.find_copies), survey_warnings(found)
    images = found.images
    if plans:
        images, notes = deal_scenario(images, found.sources, plans, study.seed)
        account["notes"] += notes
        if len(images) < len(found.images):
            warnings.append(
                f"Scenario {study.scenario} uses {len(images):,} of {len(found.images):,} images, "
                "to keep its class counts. The report shows what was asked and dealt."
            )
    elif study.sites:
        images = deal(images, study.sites, study, study.seed)
    # Sites of one table are taken by name, so that the order of its rows does not matter.
    is_dealt = bool(plans or study.sites)
    images = sorted(images, key=lambda image: (0 if is_dealt else image.source, image.site))
    images, split_warnings = split(images, study, study.seed)
    looks = {
        name: Look(plan.clahe and not study.clahe, plan.distortions) for name, plan in plans.items()
    }
    sites = gather(images, lambda image: image.site)
    return Partition(sites, looks, account, warnings + split_warnings + _check(sites), cache, study)


def survey_warnings(found: Survey) -> list[str]:
    warnings = audit(found)
    if skipped := found.unusable:
        number = counted(len(skipped), "unusable file or row", "unusable files or rows")
        warnings.append(f"--skip-unreadable left out {number}: {some_of(skipped, 3, ' ')}")
    return warnings


def account_of(found: Survey, searched: bool) -> dict[str, Any]:
    images = found.images
    return {
        "sources": [{"path": str(s.path), "layout": s.layout} for s in found.sources],
        "class_names": {image.class_name: image.label for image in sorted_by_class(images)},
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


def sorted_by_class(images: list[Image]) -> list[Image]:
    return sorted(images, key=lambda image: (image.label, image.class_name))


def _check(sites: dict[str, list[Image]]) -> list[str]:
    everything = [image for images in sites.values() for image in images]
    by_split = gather(everything, lambda image: image.split)
    for needed in ("train", "test"):
        if needed not in by_split:
            groups = counted(
                len({image.group for image in everything}),
                "patient or picture",
                "patients or pictures",
            )
            raise OncofedError(
                f"No image falls in the {needed} split: the data has {groups} at "
                f"{counted(len(sites), 'site')}. Add images, use fewer sites, or check the patient "
                "and split columns with `oncofed inspect`."
            )
    warnings = []
    if not class_counts(by_split["train"]).all():
        warnings.append("The training images are all of one class, so there is nothing to learn.")
    if idle := [name for name, held in sites.items() if all(i.split != "train" for i in held)]:
        warnings.append(f"With no training images, these sites are only tested: {some_of(idle)}.")
    return warnings
