"""Settings for what the coordinator may learn."""

from enum import Flag, auto

from pydantic import Field

from oncofed.base.errors import OncofedError
from oncofed.base.settings import Settings
from oncofed.base.wording import counted

NOISE_SETTINGS = ("epsilon", "delta", "clip_norm")
SITE_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}"
FEWEST_SITES = 3  # in a masked sum: of two, each could subtract its own term and read the other's
SMALLEST_GROUP = 5  # patients: a real site's usual minimum for any sum or score
USUAL_EPSILON = 3.0  # of a real study


class ProtectionKind(Flag):
    """How a study protects its patients: by noise, by masks, by both, or by neither."""

    EXACT = auto()
    MASKED = auto()
    PRIVATE = auto()
    PRIVATE_MASKED = auto()

    WITHOUT_NOISE = EXACT | MASKED
    WITH_NOISE = PRIVATE | PRIVATE_MASKED
    WITH_MASKS = MASKED | PRIVATE_MASKED
    ANY = WITHOUT_NOISE | WITH_NOISE


class PrivacySettings(Settings):
    secure_aggregation: bool = Field(
        False,
        description="Sites mask what they send, so that the coordinator learns totals only. A real "
        "study of three sites or more has it unless it is switched off.",
    )
    epsilon: float | None = Field(
        None,
        ge=0.01,
        le=1000,
        description="Differential privacy for each patient, over all that leaves a site. Smaller "
        "protects more. A real study has 3 unless it is exact, and a simulation has none. Only the "
        "head is trained, unless --rounds is given.",
    )
    exact: bool = Field(
        False,
        description="A real study without noise, which shows the coordinator who the patients "
        "are. Each site must allow it.",
    )
    allow_few_patients: bool = Field(
        False,
        description="Spend a real study's ε even if the noisy counts show too few patients for a "
        "useful model and test.",
    )
    delta: float = Field(
        1e-5, ge=1e-12, le=0.01, description="The δ of that guarantee; keep it below 1 / patients."
    )
    clip_norm: float = Field(
        1,
        ge=1e-6,
        le=1e6,
        description="In rounds under epsilon, the length to which a patient's gradient is cut.",
    )

    @property
    def protection(self) -> ProtectionKind:
        kind = ProtectionKind
        if self.epsilon:
            return kind.PRIVATE_MASKED if self.secure_aggregation else kind.PRIVATE
        return kind.MASKED if self.secure_aggregation else kind.EXACT


def check_enough_sites(sites: int) -> None:
    if sites < FEWEST_SITES:
        raise OncofedError(
            f"Secure aggregation needs {FEWEST_SITES} sites or more in every sum, and only "
            f"{counted(sites, 'site')} can take part. Add sites, or --no-secure-aggregation."
        )
