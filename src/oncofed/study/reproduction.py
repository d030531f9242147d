"""The settings of `oncofed reproduce`."""

from typing import Annotated, Literal

from pydantic import Field

from oncofed.base.settings import AnyCase, Commas
from oncofed.study.grids import WorkerSettings

Budget = Literal["laptop", "published"]
# The settings of a run that `reproduce` takes. The first size the study's own protocol, and the
# others hold for every run. To change anything else, `oncofed new` writes the protocol out.
OF_THE_PROTOCOL = ("image_size", "rounds", "local_epochs", "weights")
OF_EVERY_RUN = (
    "seed",
    "find_copies",
    "skip_unreadable",
    "report_images",
    "track",
    "threads",
    "device",
    "arithmetic",
)


class Reproduction(WorkerSettings):
    budget: Annotated[Budget, AnyCase] = Field(
        "laptop", description="laptop takes hours. published has the study's sizes, for a GPU."
    )
    seeds: int | None = Field(
        None, ge=1, le=1000, description="How many seeds to run; the budget's, unless given."
    )


class AggregationReproduction(Reproduction):
    scenarios: Annotated[tuple[str, ...], Commas] = Field(
        (), description="Of aggregation: the scenarios to run, with commas; all, unless given."
    )
    shrink: int | None = Field(
        None, ge=1, description="Of aggregation: each site has this many times fewer images."
    )


class TransferReproduction(Reproduction):
    models: Annotated[tuple[str, ...], Commas] = Field(
        (), description="Of transfer: the models to run, with commas; all, unless given."
    )
    trials: int | None = Field(
        None, ge=0, le=10_000, description="Of transfer: the trials of each search; 0 for none."
    )


class AnyReproduction(AggregationReproduction, TransferReproduction):
    """The settings of both studies, from which the command's flags are made."""
