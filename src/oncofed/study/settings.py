"""The settings of each command, put together from those of the layers."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from oncofed.algorithms.settings import MethodSettings
from oncofed.base.files import absolute
from oncofed.base.settings import AnyCase, Names, Settings
from oncofed.data.settings import PartitionSettings, Preparation, SourceSettings
from oncofed.federation.settings import FederationSettings
from oncofed.metrics.settings import DecisionSettings
from oncofed.models.settings import ModelSettings
from oncofed.study.analyses import AnalysisSettings, UnitSettings
from oncofed.training.settings import HardwareSettings, TrainingSettings

MOST_OUTCOMES = 200


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


class ReportSettings(Settings):
    report_images: bool = Field(
        True, description="Show patients' images in the report. Switch it off for one to be shared."
    )


class TrackingSettings(Settings):
    track: Annotated[Literal["mlflow", "none"], AnyCase] = Field(
        "none",
        description="mlflow logs the settings, rounds, scores and report to the store that "
        "MLFLOW_TRACKING_URI names; none does not.",
    )


_Text = Annotated[str, Field(max_length=2000)] | None


class Particulars(Settings):
    """What a site's officer reads of a real study, in its coordinator's own words."""

    title: _Text = Field(None, description="The study's title.")
    purpose: _Text = Field(None, description="What the study is meant to find out.")
    investigator: _Text = Field(None, description="Who answers for it, and how to reach them.")
    ethics: _Text = Field(None, description="The reference of its ethical approval, or waiver.")
    recipients: _Text = Field(
        None, description="Who gets the model, besides the coordinator and the sites."
    )


class ReadingSettings(HardwareSettings, ReportSettings, SourceSettings):
    """The settings of a job that only reads images and runs a model on them."""


class InferenceSettings(ReadingSettings):
    """The settings of a job that runs a stored model."""

    encoder: Annotated[str | None, BeforeValidator(_as_text)] = Field(
        None, description="For a model of slides: where its tiles' encoder lies on this machine."
    )
    batch_size: int = Field(32, ge=1, description="The most images that pass the encoder at once.")


class EvaluateSettings(InferenceSettings, UnitSettings, AnalysisSettings):
    """The settings of `oncofed evaluate`."""


OF_PREDICT = {"path_column", "patient_column", "patient_pattern", "site_column", "clinical"}
OF_PREDICT |= {"microns_per_pixel", "encoder", "device", "threads", "fast_layers", "batch_size"}
OF_EVALUATE = EvaluateSettings.model_fields.keys() - {"tile_microns", "horizon"}


class AdaptSettings(InferenceSettings, DecisionSettings):
    """The settings of `oncofed adapt`."""

    threshold: Literal["balanced"] = "balanced"
    calibrate: bool = True


class InspectSettings(ReadingSettings, Preparation):
    """The settings of `oncofed inspect`."""


class RunSettings(Settings):
    data: tuple[Path, ...] = Field((), description="Folders or label tables; each is a site.")
    label_columns: Names = Field(
        (),
        max_length=MOST_OUTCOMES,
        description="A repeated --label-column, as a run stores it. Each column is an outcome.",
    )
    baselines: bool = Field(
        False,
        description="Also train each site alone, and in a simulation all data pooled, to compare.",
    )
    test_only: Names = Field(
        (),
        description="A site that takes no part in training, and tests the finished model on all "
        "its patients. Repeatable.",
    )
    personal_heads: bool = Field(
        False,
        description="Also give each site a head, threshold and calibration of its own. The recipe "
        "auto does so unless the sites are dealt, and only where that serves a site better.",
    )

    @field_validator("data", mode="before")
    @classmethod
    def _absolute(cls, data: Any) -> Any:
        paths = [data] if isinstance(data, str | os.PathLike) else data
        try:
            return [absolute(path) for path in paths]
        except TypeError:
            raise ValueError("give a path, or a list of paths") from None


class StudySettings(
    HardwareSettings,
    FederationSettings,
    TrainingSettings,
    MethodSettings,
    ModelSettings,
    Preparation,
    PartitionSettings,
    UnitSettings,
    AnalysisSettings,
    TrackingSettings,
    ReportSettings,
    SourceSettings,
    Particulars,
    RunSettings,
):
    """The fields of a `Study`, which fills in their defaults and checks them together."""

    @property
    def learns_from_boxes(self) -> bool:
        return self.pooling == "lesions"

    @property
    def has_several_outcomes(self) -> bool:
        """Whether it stands for a study of each of `label_columns`, and is not one of those."""
        return bool(self.label_columns and not self.label_column)
