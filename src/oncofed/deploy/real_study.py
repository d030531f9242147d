"""Turns a coordinator's settings into a study for real sites, which is private by default."""

from collections.abc import Mapping
from typing import Any

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.data.settings import ALL_CLASSES, SourceSettings
from oncofed.deploy.settings import SITE_SETTINGS
from oncofed.privacy.settings import FEWEST_SITES, USUAL_EPSILON, PrivacySettings
from oncofed.study.checking import checked
from oncofed.study.conflicts import Conflict, ConflictError
from oncofed.study.given import GivenSettings
from oncofed.study.makers import departures_from_makers, with_former_defaults
from oncofed.study.schema import NEEDS_POOLING, Study

# The noise in a test's counts is the same however many patients it has, so it needs more of them.
_PRIVATE_TEST_SHARE = 0.3


def study_for_sites(
    given: GivenSettings, sites: int, begun: Mapping[str, Any] | None = None
) -> Study:
    """Fills in a real study's defaults, and refuses what a real federation cannot carry out.

    sites: how many take part. begun: the definition of the run to resume, if there is one.
    """
    _check_needs_no_pooling(given.without(PrivacySettings.model_fields).study())
    given = with_former_defaults(given, begun)
    defaults = _as_it_began(begun) if begun else _defaults(given, sites)
    if given.values.keys() & {"exact", "epsilon"}:
        defaults.pop("exact", None)
    if _is_exact(given):
        defaults.pop("epsilon", None)
    try:
        study = GivenSettings(
            {"on_bad_update": "skip"} | defaults | given.values, given.files
        ).study()
        _check_at_real_sites(study, is_new_default=not (begun or "epsilon" in given.values))
    except ConflictError as error:
        raise OncofedError(_with_a_way_out(error)) from None
    return study


def _check_needs_no_pooling(study: Study) -> None:
    for name in sorted(NEEDS_POOLING):
        if getattr(study, name) != Study.model_fields[name].default:
            raise OncofedError(
                f"{name} needs all the data in one place, which a real federation never has. "
                "Leave it out, or simulate with `oncofed train`."
            )


def _is_exact(given: GivenSettings) -> bool:
    return checked(PrivacySettings, {"exact": given.values.get("exact")}, given.files).exact


def _defaults(given: GivenSettings, sites: int) -> dict[str, Any]:
    defaults: dict[str, Any] = {"secure_aggregation": sites >= FEWEST_SITES}
    if _is_exact(given):
        return defaults
    defaults["epsilon"] = USUAL_EPSILON
    if "validation_share" not in given.values:
        defaults["test_share"] = _PRIVATE_TEST_SHARE
    if given.values.get("classes"):  # which are never validated under ε
        defaults["validation_share"] = 0
    return defaults


def _as_it_began(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the defaults that a run began with, which it keeps whatever today's are."""
    names = "epsilon", "secure_aggregation", "test_share", "validation_share"
    defaults = {name: definition[name] for name in names}
    if not definition["epsilon"]:
        return defaults | {"exact": True, "epsilon": None}
    return defaults | {"rounds": definition["rounds under epsilon"]}


def _check_at_real_sites(study: Study, *, is_new_default: bool) -> None:
    """Refuses settings that a real study cannot have.

    is_new_default: nobody asked for ε, so it must not quietly undo what they did ask for.
    """
    if not (study.epsilon or study.exact):
        raise OncofedError("This run began exact, and cannot become private. Choose a new --out.")
    no_rounds = is_new_default and not study.rounds
    needs_rounds = "it acts on rounds of training, and under ε there are none without --rounds."
    conflicts = [
        Conflict(study.subgroup, "--subgroup", "the test's whole budget goes to its total."),
        Conflict(no_rounds and study.method != "fedavg", f"--method {study.method}", needs_rounds),
        Conflict(no_rounds and study.compress, "--compress", needs_rounds),
        Conflict(
            is_new_default and study.recipe == "paper",
            "--recipe paper",
            "its BatchNorm statistics mix patients.",
        ),
    ]
    for conflict in conflicts if study.epsilon else ():
        if conflict.applies:
            raise ConflictError("epsilon", conflict)
    if study.subgroup:
        from oncofed.data.columns.subgroups import check_listed  # which imports numpy

        check_listed(study.subgroup)


def _with_a_way_out(error: ConflictError) -> str:
    """Words a conflict for a user who may never have asked for the protection."""
    other, reason, cure = error.conflict.other, error.conflict.reason, error.conflict.cure
    if error.protection == "epsilon":
        return (
            f"A real study is private unless it says --exact, and {other} cannot run under "
            f"differential privacy (--epsilon): {reason} {cure} Or add --exact, for a study "
            "without noise, which each site must allow."
        )
    return (
        f"A real study of {FEWEST_SITES} sites or more has secure aggregation, which cannot be "
        f"combined with {other}: {reason} {cure} Or add --no-secure-aggregation, and the "
        "coordinator then sees each site's own numbers."
    )


def without_local_settings(study: Study) -> Study:
    """Drops the data and columns that a simulation's file names, since each site has its own."""
    defaults: dict[str, Any] = SourceSettings().model_dump(include=SITE_SETTINGS) | {"data": ()}
    if study.classes == ALL_CLASSES:
        raise OncofedError(
            "A coordinator cannot see which classes the sites have. List them: --classes A,B,C."
        )
    for warning in departures_from_makers(study, cuts_slides=False):
        log.warning(warning)
    chosen = [name for name in defaults if name in study.model_fields_set]
    if local := [name for name in chosen if getattr(study, name) != defaults[name]]:
        announce(f"Not sent, since each site chooses its own when it joins: {', '.join(local)}.")
    return study.model_copy(update=defaults)
