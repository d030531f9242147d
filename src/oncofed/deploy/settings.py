"""What a site decides for itself."""

import re
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from oncofed.algorithms.registry import find_method, spelt
from oncofed.base.errors import OncofedError
from oncofed.base.settings import Names, Settings, lower_case
from oncofed.base.wording import counted
from oncofed.data.settings import OF_SURVIVAL, OF_THE_TASK, Paths, SlideSettings, SourceSettings
from oncofed.models.hub.names import CONFIG
from oncofed.privacy.settings import FEWEST_SITES, SITE_NAME, SMALLEST_GROUP
from oncofed.study.grids import methods_in
from oncofed.study.settings import ReadingSettings

if TYPE_CHECKING:
    from oncofed.data.survey import Survey

SITE_SETTINGS = SourceSettings.model_fields.keys() - OF_THE_TASK
RESERVED = ("server", "localhost")  # no site may be called so


def _method_names(value: Any) -> list[Any]:
    return [spelt(name) if isinstance(name, str) else name for name in methods_in(value)]


def _renamings(renamings: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(".+:.+=.+", text) for text in renamings):
        raise ValueError("give COLUMN:OURS=THEIRS, such as TP53:MUT=mutant")
    return renamings


def _none_removes(value: Any) -> Any:
    return None if lower_case(value) == "none" else value


class Policy(Settings):
    """Which studies a site takes part in. It is stored, so a setting that is left out stays."""

    allow_exact: bool = Field(
        False,
        description="Also consider exact studies, which have no noise and show the coordinator "
        "who the patients are.",
    )
    hold_studies: bool = Field(
        True, description="Hold each new study until `oncofed federation review` approves it."
    )
    epsilon_cap: Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_none_removes)] = (
        Field(
            None,
            description="Refuse any study that would take the total ε of all studies past this. "
            "none removes the cap.",
        )
    )
    delta_cap: float = Field(1e-4, gt=0, le=1, description="With a cap on ε, the cap on δ.")
    share_noise: bool = Field(
        True,
        description="Share the noise with the sites of a roster that you have confirmed. If this "
        "is off, the site always adds all of its own.",
    )
    require_secure_aggregation: bool = Field(
        False,
        description="Refuse any study without secure aggregation, or with a site that is not on "
        "your confirmed roster.",
    )
    fewest_sites: Annotated[
        Annotated[int, Field(ge=FEWEST_SITES)] | None, BeforeValidator(_none_removes)
    ] = Field(
        None,
        description="Require secure aggregation, over so many sites in every sum; none removes "
        "that. A majority of the roster is always required.",
    )
    min_class_images: int = Field(
        SMALLEST_GROUP,
        ge=0,
        description="Leave a class with fewer patients out of all sums, updates and scores.",
    )

    @property
    def needs_masks(self) -> bool:
        return bool(self.require_secure_aggregation or self.fewest_sites)


class SiteSettings(Policy, ReadingSettings):
    allow_method: Annotated[tuple[str, ...], BeforeValidator(_method_names)] = Field(
        (),
        description="Also run this installed method, named as studies will name it: module:Class, "
        "or its entry point. Repeatable.",
    )
    allow_column: Names = Field(
        (),
        description="Let studies use this column of the table, as an outcome, for a cohort, as a "
        "covariate, or for subgroups or units. Repeatable.",
    )
    rename: Annotated[Names, AfterValidator(_renamings)] = Field(
        (),
        description="For studies that spell a value otherwise than your table: COLUMN:OURS=THEIRS, "
        "as in TP53:MUT=mutant. Repeatable.",
    )
    encoder: Paths = Field(
        (),
        description="A folder with your own copy of a published encoder, which is then never sent "
        "to you. Repeatable.",
    )

    @field_validator(*OF_SURVIVAL)
    @classmethod
    def _is_left_to_a_study(cls, value: object) -> object:
        if value is not None:
            raise ValueError(
                "a study names these. Join with --label-column EVENT, and let studies read the "
                "times with --allow-column TIME"
            )
        return value


def check_is_embedded(survey: "Survey", settings: SlideSettings) -> None:
    """Refuses slides that lack features: a site chooses its encoder, and a study never runs one."""
    if survey.lacks_features or settings.bag:
        raise OncofedError(
            "A real site joins with its slides' features. Make them with `oncofed embed SLIDES "
            "--out FOLDER`, under the settings that all sites agreed on, and give a table of those."
        )


def images_without_patient(survey: "Survey") -> int:
    """Counts the images that a private study would read, and that have no patient ID."""
    return sum(
        not image.patient for image in chain(survey.images, survey.placeholders, *survey.conflicts)
    )


def check_has_patients(survey: "Survey", policy: Policy) -> None:
    """Refuses images without a patient ID under a cap on ε, which is a promise to each patient."""
    if policy.epsilon_cap and (unknown := images_without_patient(survey)):
        raise OncofedError(
            f"--epsilon-cap is for each patient, and no patient ID is known for "
            f"{counted(unknown, 'image')}. Give a table with a patient column."
        )


def check_methods_and_encoders(settings: SiteSettings) -> None:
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


def check_name(name: str) -> str:
    if not re.fullmatch(SITE_NAME, name) or name.lower() in RESERVED:
        raise OncofedError(
            f'"{name[:60]}" cannot name a site. Use up to 50 letters, digits, - and _, such as '
            "north-hospital."
        )
    return name
