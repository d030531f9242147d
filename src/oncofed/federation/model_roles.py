"""The names of the several models whose predictions one study compares."""

from typing import Literal

# "seen" is of folds by patient, beside folds that leave sites out.
Role = Literal[
    "kept",
    "last",
    "averaged",
    "personal",
    "seen",
    "alone",
    "alone-with-noise",
    "image-alone",
    "covariates-alone",
]
# Survival's further heads, which read only a part of the inputs.
ABLATIONS: tuple[Role, ...] = ("image-alone", "covariates-alone")
