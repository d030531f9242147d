"""The ways in which a study can protect its patients: by noise, by masks, by both or by neither."""

from oncofed.privacy.settings import ProtectionKind
from oncofed.runs.protections.contract import Protection
from oncofed.runs.protections.exact import Exact
from oncofed.runs.protections.masked import Masked
from oncofed.runs.protections.private import Private
from oncofed.runs.protections.private_masked import PrivateMasked
from oncofed.study.schema import Study

PROTECTIONS: dict[ProtectionKind, type[Protection]] = {
    ProtectionKind.EXACT: Exact,
    ProtectionKind.MASKED: Masked,
    ProtectionKind.PRIVATE: Private,
    ProtectionKind.PRIVATE_MASKED: PrivateMasked,
}


def protection_for(study: Study) -> Protection:
    return PROTECTIONS[study.protection](study)
