"""What a site decides for itself, and what a study for real sites may not ask."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from oncofed.algorithms.registry import find_method, spelt
from oncofed.base.errors import OncofedError
from oncofed.base.progress import announce
from oncofed.base.settings import Names, Settings
from oncofed.base.wording import counted
from oncofed.data.settings import ALL_CLASSES, Paths, SlideSettings, SourceSettings
from oncofed.models.hub.names import CONFIG
from oncofed.privacy.settings import FEWEST_SITES, SITE_NAME
from oncofed.study.given import Given
from oncofed.study.grids import methods_in
from oncofed.study.schema import NEEDS_POOLING, Evaluation, Study

if TYPE_CHECKING:
    from oncofed.data.survey import Survey

OF_A_SITE = SourceSettings.model_fields.keys() - {"classes"}  # on which all must agree
RESERVED = ("server", "localhost")  # no site may be called so


def _method_names(value: Any) -> list[Any]:
    return [spelt(name) if isinstance(name, str) else name for name in methods_in(value)]


class Policy(Settings):
    """Which studies a site takes part in."""

    require_secure_aggregation: bool = Field(
        False, description="Refuse any study without secure aggregation."
    )
    fewest_sites: int | None = Field(
        None,
        ge=FEWEST_SITES,
        description="Require secure aggregation, over so many sites in every sum. A majority of "
        "the roster is always required.",
    )
    epsilon_cap: float | None = Field(
        None,
        gt=0,
        description="Refuse studies without ε, and any that would take its total past this.",
    )
    delta_cap: float = Field(1e-4, gt=0, le=1, description="With a cap on ε, the cap on δ.")
    hold_studies: bool = Field(
        False, description="Hold each new study until `oncofed federation review` approves it."
    )

    @property
    def needs_masks(self) -> bool:
        return bool(self.require_secure_aggregation or self.fewest_sites)


class SiteSettings(Policy, Evaluation):
    min_class_images: int = Field(
        5, ge=0, description="Withhold the statistics and scores of a class with fewer patients."
    )
    allow_method: Annotated[tuple[str, ...], BeforeValidator(_method_names)] = Field(
        (),
        description="Also run this installed method, named as studies will name it: module:Class, "
        "or its entry point. Repeatable.",
    )
    allow_column: Names = Field(
        (),
        description="Let studies use this column of the table, as a covariate or for subgroups. "
        "Repeatable.",
    )
    encoder: Paths = Field(
        (),
        description="A folder with your own copy of a published encoder, which is then never sent "
        "to you. Repeatable.",
    )


def check_is_embedded(found: "Survey", settings: SlideSettings) -> None:
    """A site chooses its encoder for itself, and a study never runs one on its slides."""
    if found.lacks_features or settings.bag:
        raise OncofedError(
            "A real site joins with its slides' features. Make them with `oncofed embed SLIDES "
            "--out FOLDER`, under the settings that all sites agreed on, and give a table of those."
        )


def check_has_patients(found: "Survey", policy: Policy) -> None:
    """A cap is a promise to each patient."""
    if policy.epsilon_cap and (unknown := sum(not image.patient for image in found.images)):
        raise OncofedError(
            f"--epsilon-cap is for each patient, and no patient ID is known for "
            f"{counted(unknown, 'image')}. Give a table with a patient column."
        )


def check_what_is_named(settings: SiteSettings) -> None:
    """Refuses a method or an encoder that is not there."""
    for folder in settings.encoder:
        if not Path(folder, CONFIG).is_file():
            raise OncofedError(
                f"--encoder {folder} holds no {CONFIG}. Give the folder that `hf download "
                "OWNER/NAME --local-dir FOLDER` makes."
            )
    for name in settings.allow_method:
        try:
            find_method(name)
        except ValueError as error:
            raise OncofedError(f"--allow-method {name}: {error}") from None


def study_for_sites(given: Given) -> Study:
    """Checks the settings, and refuses those that a real federation cannot carry out."""
    study = Given({"on_bad_update": "skip"} | given.values, given.files).study()
    for name in sorted(NEEDS_POOLING):
        if getattr(study, name) != Study.model_fields[name].default:
            raise OncofedError(
                f"{name} needs all the data in one place, which a real federation never has. "
                "Leave it out, or simulate with `oncofed train`."
            )
    if study.subgroup and study.epsilon:
        raise OncofedError(
            "--epsilon cannot be combined with --subgroup at real sites: the test's whole budget "
            "goes to its total. Leave one of them out."
        )
    if study.subgroup:
        from oncofed.data.subgroups import check_listed  # which imports numpy

        check_listed(study.subgroup)
    return study


def without_local_settings(study: Study) -> Study:
    """Drops the data and columns that a simulation's file names, since each site has its own."""
    defaults: dict[str, Any] = SourceSettings().model_dump(include=OF_A_SITE) | {"data": ()}
    if study.classes == ALL_CLASSES:
        raise OncofedError(
            "A coordinator cannot see which classes the sites have. List them: --classes A,B,C."
        )
    if local := [name for name, value in defaults.items() if getattr(study, name) != value]:
        announce(f"Not sent, since each site chooses its own when it joins: {', '.join(local)}.")
    return study.model_copy(update=defaults)


def check_name(name: str) -> str:
    if not re.fullmatch(SITE_NAME, name) or name.lower() in RESERVED:
        raise OncofedError(
            f'"{name[:60]}" cannot name a site. Use up to 50 letters, digits, - and _, such as '
            "north-hospital."
        )
    return name
