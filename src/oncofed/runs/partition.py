"""The images of a run on this machine, each with its site and its split."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_csv
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, did_you_mean, some_of
from oncofed.data.account import (
    ClassCounts,
    DataAccount,
    DealtSite,
    SplitCounts,
    account_of,
    survey_warnings,
)
from oncofed.data.checks.audit import classes_of_one_patient
from oncofed.data.columns.covariates import covariates_of, with_covariates
from oncofed.data.columns.target_leakage import leakage_alarms
from oncofed.data.examples import DomainShift, Examples
from oncofed.data.groups import class_counts
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import prepared
from oncofed.data.records import SPLITS, Image, Split
from oncofed.data.splits.by_image import leak_warning, regrouped, ungrouped
from oncofed.data.splits.deal import deal, match_sizes
from oncofed.data.splits.fill import fill_with_copies
from oncofed.data.splits.plans import SitePlan, site_plans
from oncofed.data.splits.scenario import deal_scenario
from oncofed.data.splits.split import split, without_validation
from oncofed.data.splits.splitters import splitter_for
from oncofed.data.splits.splitters.contract import Splitter
from oncofed.data.survey import Survey, survey
from oncofed.data.survival.horizon import horizon_for
from oncofed.data.survival.leakage import refuse_follow_up_by_values
from oncofed.models.signature import PLAIN, Signature
from oncofed.study.makers import departures_from_makers
from oncofed.study.schema import ENCODER_SETTINGS, PIXEL_SETTINGS, Study
from oncofed.targets import target_for


@dataclass(frozen=True)
class Partition:
    """A run's images, by site and split, with the account of where they came from."""

    sites: dict[str, list[Image]]
    shifts: dict[str, DomainShift]
    account: DataAccount
    warnings: list[str]
    cache: Cache
    study: Study
    leaky: list[Image]  # what the inflated scores rest on, where a leak was asked for
    signature: Signature = PLAIN
    alarms: list[str] = field(default_factory=list)  # the warnings that put the scores in doubt

    @property
    def images(self) -> list[Image]:
        return [image for images in self.sites.values() for image in images]

    def examples(self, sites: list[str], split: Split) -> Examples:
        images = [image for site in sites for image in self.sites[site] if image.split == split]
        return self.served(images, is_held_out=split != "train")

    def by_split(self, sites: list[str]) -> dict[Split, Examples]:
        return {split: self.examples(sites, split) for split in SPLITS}

    def served(self, images: list[Image], *, is_held_out: bool) -> Examples:
        """Returns these images as examples, prepared for the model and with their sites' shifts."""
        shifts = self.shifts
        if is_held_out and not self.study.distort_held_out:
            shifts = {site: DomainShift(shift.clahe) for site, shift in shifts.items()}
        return Examples(images, shifts, self.cache, prepared(self.study), self.study.seed)

    def counts(self, site: str) -> SplitCounts:
        by_split = gather(self.sites[site], lambda image: image.split)
        return {
            name: ClassCounts.of(by_split.get(name, []), self.signature.classes) for name in SPLITS
        }

    @property
    def seen(self) -> list[str]:
        """Digests of the pictures that train or tune the model."""
        return sorted({image.info.picture for image in self.images if image.split != "test"})

    def write_splits(self, path: Path) -> None:
        header = ["path", "site", "split", "label", "group", *["fold"] * bool(self.study.folds)]
        labels = self.signature.target.stored_labels
        rows = [
            (str(i.path), i.site, i.split, labels[i.label], i.group, i.fold) for i in self.images
        ]
        write_csv(path, header, [row[: len(header)] for row in rows])

    def fingerprint(self) -> str:
        """Returns a digest of every image, label, box, group, site and split, but not of paths."""
        rows = (
            " ".join(map(str, (i.info.digest, i.label, i.group, i.split, ascii(i.site), *further)))
            for i in self.images
            for further in [(*i.covariates, *map(astuple, i.boxes), *{i.time} - {None})]
        )
        return hashlib.sha256(
            "\n".join([*map(ascii, [*self.sites, *self.signature.classes]), *sorted(rows)]).encode()
        ).hexdigest()


def survey_for(study: Study, read: Survey | None = None) -> Survey:
    """Returns the study's examples, ready to train on. read: its DATA, if that has been read."""
    return without_test_only(study, ready_for(study, read or read_data(study)))


def without_test_only(study: Study, surveyed: Survey) -> Survey:
    """Leaves out the sites that only test, and any images elsewhere of those sites' patients."""
    if not study.test_only:
        return surveyed
    check_are_sites(study.test_only, list(dict.fromkeys(image.site for image in surveyed.images)))
    tested = {image.group for image in surveyed.images if image.site in study.test_only}
    images = [image for image in surveyed.images if image.group not in tested]
    tied = sum(i.group in tested and i.site not in study.test_only for i in surveyed.images)
    warning = (
        f"Training leaves out {counted(tied, 'image')} at other sites, which share a patient or a "
        "picture with a site that only tests."
    )
    return replace(surveyed, images=images, warnings=surveyed.warnings + [warning] * bool(tied))


def check_are_sites(test_only: Sequence[str], sites: Sequence[str]) -> None:
    for name in test_only:
        if name not in sites:
            hint = did_you_mean(name, sites) or f" The sites are {some_of(sites, 12)}."
            raise OncofedError(f'--test-only "{name}" is not a site.{hint}')
    if test_only and set(test_only) >= set(sites):
        raise OncofedError("--test-only leaves no site to train on. Name fewer sites.")


def ready_for(study: Study, surveyed: Survey) -> Survey:
    """Adds the features of any slides, which are made now unless the cache has them."""
    if surveyed.lacks_features or not surveyed.holds_bags:  # so that the encoder runs
        departures = departures_from_makers(study, cuts_slides=surveyed.holds_bags)
        surveyed = replace(surveyed, warnings=surveyed.warnings + departures)
    if not (surveyed.holds_bags or study.bag):
        return surveyed
    from oncofed.runs.embedding import embedding_of, with_features  # which imports torch

    warnings = surveyed.warnings + _without_effect(study, surveyed)
    return with_features(replace(surveyed, warnings=warnings), embedding_of(study), study, study)


def _without_effect(study: Study, surveyed: Survey) -> list[str]:
    """Returns a warning of any settings for pixels that a run on slides has no use for."""
    if study.scenario:
        raise OncofedError("A scenario distorts single images. For slides, deal with --sites N.")
    names = PIXEL_SETTINGS + (ENCODER_SETTINGS if surveyed.bags and not study.bag else ())
    usual = Study(recipe=study.recipe, model=study.model, weights=study.weights).model_dump()
    usual |= Study().model_dump(include={"model", "weights"})
    chosen = study.model_dump()
    idle = [f"--{name.replace('_', '-')}" for name in names if chosen[name] != usual[name]]
    why = "Tiles' features are made once, and only their pooling and the head are trained"
    return [f"{why}, so these have no effect: {', '.join(idle)}."] if idle else []


def read_data(
    study: Study,
    *,
    is_real_site: bool = False,
    with_unlabelled: bool = False,
    searched_with: Sequence[Path] = (),
) -> Survey:
    """Surveys the study's DATA. `survey` explains the options."""
    if not study.data:
        raise OncofedError(
            "No DATA was given. Name a folder or a label table, or set data = [...]."
        )
    return survey(
        study.data,
        study,
        Cache(),
        [prepared(study)],
        study.reading_threads,
        strict=True,
        may_lack_classes=is_real_site,
        is_real_site=is_real_site,
        with_unlabelled=with_unlabelled,
        searched_with=searched_with,
    )


def partition(study: Study, surveyed: Survey) -> Partition:
    """Deals the surveyed images out to sites as the study asks, and splits them."""
    if study.pooling == "lesions" and not study.boxes:
        raise OncofedError("--pooling lesions learns where to look from boxes. Add --boxes FILE.")
    if study.is_of_survival and not any(image.label for image in surveyed.images):
        raise OncofedError(
            f"No patient has the event in {study.event_column} (--event-column), so there is "
            "nothing to learn. Check the column, and any --positive and --where."
        )
    if too_rare := classes_of_one_patient(surveyed):
        raise OncofedError("\n".join(too_rare))
    plans = site_plans(study.scenario, study.custom_scenarios) if study.scenario else {}
    account, warnings = account_of(surveyed, study.find_copies), survey_warnings(surveyed)
    images, leaky = surveyed.images, list[Image]()
    split_seed = study.seed if study.split_seed is None else study.split_seed
    if study.match_sizes:
        images = match_sizes(images, split_seed)
        account.notes.append(
            f"match_sizes keeps {len(images):,} of {len(surveyed.images):,} images."
        )
    if plans:
        up_to, supply = 1 / (1 - study.test_share) if study.fill_with_copies else None, len(images)
        images, notes = deal_scenario(images, surveyed.sources, plans, study.seed, up_to=up_to)
        warnings += notes
        account = account.model_copy(update={"scenario": _scenario_sites(plans, images, surveyed)})
        if len(images) < supply:
            warnings.append(
                f"Scenario {study.scenario} uses {len(images):,} of {supply:,} images, "
                "to keep its class ratios."
            )
    if study.split_by_image:
        placed, split_warnings = _placed(ungrouped(images), study)
        images, leaky = regrouped(placed, images)
        account.notes.append(leak_warning(images, leaky))
    else:
        images, split_warnings = _placed(images, study)
    splitter = splitter_for(study)
    images, notes = splitter.split(images, split_seed)
    account.notes.extend(notes)
    if study.is_of_survival and any(image.split == "validation" for image in images):
        images = without_validation(images)
        account.notes.append("Survival needs no validation, so those images train the model too.")
    if study.fill_with_copies:
        images, leaky = fill_with_copies(images, plans, study, study.seed)
        images.sort(key=lambda image: image.site)
    if study.score_all_images:
        leaky = leaky + [image for image in images if image.split != "test"] if leaky else images
    shifts = {
        name: DomainShift(plan.clahe and not study.clahe, plan.distortions)
        for name, plan in plans.items()
    }
    warnings += splitter.warnings(surveyed.images, split_warnings)
    _check_splits(images, splitter)
    warnings += [] if study.is_of_survival else _unlearnt_classes(images, surveyed.classes)
    warnings += [] if splitter.leaves_sites_out else _idle_sites(images)
    covariates = covariates_of(images, study.covariate)
    images, of_covariates = with_covariates(images, covariates)
    refuse_follow_up_by_values(images, covariates)
    leaky, sites = (
        with_covariates(leaky, covariates, required=False)[0],
        gather(images, lambda image: image.site),
    )
    outcome = surveyed.outcome
    if study.is_of_survival and not (study.horizon or study.epsilon):
        # All folds need one horizon. A holdout's test patients have no say in it.
        asked = surveyed.images if study.folds else [i for i in images if i.split != "test"]
        horizon = horizon_for(outcome.time, [image.time or 0 for image in asked])
        outcome = outcome.model_copy(update={"horizon": horizon})
        account = account.model_copy(update={"outcome": outcome})
    signature = Signature(covariates, surveyed.classes, surveyed.bags, outcome)
    alarms = leakage_alarms(images, covariates, surveyed.classes) + splitter.alarms(images)
    warnings += of_covariates + alarms
    return Partition(sites, shifts, account, warnings, Cache(), study, leaky, signature, alarms)


def _placed(images: list[Image], study: Study) -> tuple[list[Image], list[str]]:
    """Returns each image with its site and its split, site by site; and any warnings."""

    def in_order(images: list[Image], *, is_dealt: bool) -> list[Image]:
        """Sorts the sites of one table by name, so that the order of its rows does not matter."""
        return sorted(images, key=lambda image: (0 if is_dealt else image.source, image.site))

    if study.split_seed is None:
        images = deal(images, study.sites, study, study.seed) if study.sites else images
        return split(
            in_order(images, is_dealt=bool(study.sites or study.scenario)), study, study.seed
        )
    images, warnings = split(in_order(images, is_dealt=False), study, study.split_seed)
    if study.sites:  # each split in the same shares
        images = [
            image
            for name, in_split in gather(images, lambda image: image.split).items()
            for image in deal(in_split, study.sites, study, study.seed, fill=name == "train")
        ]
    return in_order(images, is_dealt=bool(study.sites)), warnings


def _scenario_sites(
    plans: dict[str, SitePlan], images: list[Image], surveyed: Survey
) -> dict[str, DealtSite]:
    by_site = gather(images, lambda image: image.site)
    return {
        name: DealtSite(
            **plan.model_dump(mode="json"),
            dealt=ClassCounts.of(by_site[name]),
            dealt_from=sorted({surveyed.sources[image.source].name for image in by_site[name]}),
        )
        for name, plan in plans.items()
    }


def _check_splits(everything: list[Image], splitter: Splitter) -> None:
    """Refuses an empty split that is needed."""
    sites = gather(everything, lambda image: image.site)
    by_split = gather(everything, lambda image: image.split)
    for needed in splitter.needed_splits:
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


def _unlearnt_classes(images: list[Image], classes: tuple[str, ...]) -> list[str]:
    training = [image for image in images if image.split == "train"]
    counts = class_counts(training, target_for(classes).n_outputs)
    if (counts > 0).sum() < 2:
        return ["The training images are all of one class, so there is nothing to learn."]
    lacking = [name for name, count in zip(classes, counts, strict=False) if not count]
    return [f"No training image is of {some_of(lacking)}, so that cannot be learnt."] * bool(
        lacking
    )


def _idle_sites(images: list[Image]) -> list[str]:
    sites = gather(images, lambda image: image.site)
    idle = [name for name, at_site in sites.items() if all(i.split != "train" for i in at_site)]
    return [f"With no training images, these sites are only tested: {some_of(idle)}."] * bool(idle)
