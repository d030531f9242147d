"""Turns a coordinator's settings into a study for real sites, which is private by default."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.progress import announce
from oncofed.data.settings import ALL_CLASSES, SourceSettings
from oncofed.deploy.settings import SITE_SETTINGS
from oncofed.privacy.settings import FEWEST_SITES, USUAL_EPSILON, PrivacySettings
from oncofed.study.checking import checked
from oncofed.study.choice import with_choice
from oncofed.study.conflicts import Conflict, ConflictError, refuse_conflicts
from oncofed.study.given import GivenSettings
from oncofed.study.makers import departures_from_makers, with_former_defaults
from oncofed.study.schema import NEEDS_POOLING, Study
from oncofed.study.survival import check_has_a_horizon

if TYPE_CHECKING:
    from oncofed.data.splits.at_site import FoldPlan

# The noise in a test's counts is the same however many patients it has, so it needs more of them.
_PRIVATE_TEST_SHARE = 0.3
MOST_REAL_FOLDS = 20
_NO_ROUNDS = "Leave --rounds out."


def study_for_sites(
    given: GivenSettings,
    sites: int,
    begun: Mapping[str, Any] | None = None,
    *,
    has_data: bool = False,
) -> Study:
    """Fills in a real study's defaults, and refuses what a real federation cannot carry out.

    sites: how many take part. begun: the definition of the run to resume, if there is one.
    has_data: the sites' DATA is at hand, as in a rehearsal.
    """
    _check_needs_no_pooling(given.without(PrivacySettings.model_fields).study())
    given = with_former_defaults(given, begun)
    defaults = _as_it_began(begun) if begun else _defaults(given, sites)
    if given.values.keys() & {"exact", "epsilon"}:
        defaults.pop("exact", None)
    if _is_exact(given):
        defaults.pop("epsilon", None)
    try:
        whole = GivenSettings({"on_bad_update": "skip"} | defaults | given.values, given.files)
        study = with_choice(whole, begun, has_data=has_data).study()
        if not (study.epsilon or study.exact):
            raise OncofedError(
                "This run began exact, and cannot become private. Choose a new --out."
            )
        if study.epsilon and not (begun or "epsilon" in given.values):
            _check_default_undoes_nothing(study)
        check_at_real_sites(study)
        if study.leaves_sites_out and sites == 1:
            raise OncofedError(
                "--folds sites would leave out the only site that trains. Give --folds 5 instead."
            )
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
        is_masked = given.values.get("secure_aggregation", defaults["secure_aggregation"])
        leaves_sites_out = "site" in str(given.values.get("folds")).lower()
        return defaults | ({"rounds": 0} if is_masked and leaves_sites_out else {})
    defaults["epsilon"] = USUAL_EPSILON
    if "validation_share" not in given.values:
        defaults["test_share"] = _PRIVATE_TEST_SHARE
    if given.values.get("classes") or given.values.get("folds"):  # never validated under ε
        defaults["validation_share"] = 0
    return defaults


def _as_it_began(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the defaults that a run began with, which it keeps whatever today's are."""
    names = "epsilon", "secure_aggregation", "test_share", "validation_share"
    defaults = {name: definition[name] for name in names}
    if not definition["epsilon"]:
        has_no_rounds = definition["secure_aggregation"] and definition["folds"] == "sites"
        return (
            defaults | {"exact": True, "epsilon": None} | ({"rounds": 0} if has_no_rounds else {})
        )
    return defaults | {"rounds": definition["rounds under epsilon"]}


def _check_default_undoes_nothing(study: Study) -> None:
    """Refuses what ε would quietly undo, where nobody asked for ε."""
    needs_rounds = "it acts on rounds of training, and under ε there are none without --rounds."
    no_rounds = not study.rounds
    refuse_conflicts(
        "epsilon",
        [
            Conflict(
                no_rounds and study.method != "fedavg", f"--method {study.method}", needs_rounds
            ),
            Conflict(no_rounds and study.compress, "--compress", needs_rounds),
            Conflict(
                study.recipe == "paper", "--recipe paper", "its BatchNorm statistics mix patients."
            ),
        ],
    )


def check_at_real_sites(study: Study) -> None:
    """Refuses settings that a simulation can have, and a real study cannot. Sites check it too."""
    if study.leaves_sites_out and study.folds != "sites":
        raise OncofedError(
            f"--folds {study.folds} groups the sites, which only a simulation does. Give --folds "
            "sites, to leave out one at a time."
        )
    if isinstance(study.folds, int) and study.folds > MOST_REAL_FOLDS:
        raise OncofedError(
            f"--folds {study.folds} is past the limit of {MOST_REAL_FOLDS} at real sites, each of "
            "which trains every fold. Ask for fewer."
        )
    if study.is_of_survival:
        _check_survival(study)
    if study.epsilon:
        refuse_conflicts("epsilon", _with_one_budget(study))
    elif study.secure_aggregation and study.leaves_sites_out:
        refuse_conflicts("secure-aggregation", _with_sites_left_out(study))
    if study.subgroup:
        from oncofed.data.columns.subgroups import check_listed  # which imports numpy

        check_listed(study.subgroup)


def _check_survival(study: Study) -> None:
    if study.leaves_sites_out:
        raise OncofedError(
            "A real study of survival cannot have --folds sites. Give --folds 5, and name any site "
            "that is only to test the model with --test-only."
        )
    check_has_a_horizon(study, "A coordinator sees no times")


def _with_one_budget(study: Study) -> list[Conflict]:
    solved_anew = "sites solve the further models from the head's noisy sums, at no cost in ε."
    has_target = study.target_sensitivity or study.target_specificity
    return [
        Conflict(study.folds and study.rounds, "--folds with --rounds", solved_anew, _NO_ROUNDS),
        Conflict(
            study.baselines and study.rounds, "--baselines with --rounds", solved_anew, _NO_ROUNDS
        ),
        Conflict(
            study.folds and (study.validation_share or has_target),
            "--folds with a --validation-share, or a target for the threshold",
            "every patient is tested, and so none may choose the threshold.",
        ),
    ]


def _with_sites_left_out(study: Study) -> list[Conflict]:
    reason = (
        "a total with a site, less one without it, would be that site's own. So each site takes "
        "its share out of the head's sums by itself, which works for the head alone."
    )
    return [
        Conflict(study.rounds, "--folds sites with --rounds", reason, _NO_ROUNDS),
        Conflict(study.pooling == "lesions", "--folds sites with --boxes", reason),
        Conflict(
            study.batchnorm != "frozen",
            f"--folds sites with --batchnorm {study.batchnorm}",
            reason,
            "Use --batchnorm frozen.",
        ),
    ]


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


def without_local_settings(study: Study, begun: Mapping[str, Any] | None = None) -> Study:
    """Drops the data and columns that a simulation's file names, since each site has its own.

    An outcome and a cohort that it names stay. begun: the definition of the run to resume, if any.
    """
    from oncofed.deploy.question import Question  # which imports numpy

    question = Question.of(study)
    if begun and not (begun["label_column"] or begun["label_columns"] or begun["event_column"]):
        question = Question(where=study.where)
    question.check_names_both_sides()
    local = SITE_SETTINGS - question.model_dump(exclude_defaults=True).keys()
    defaults: dict[str, Any] = SourceSettings().model_dump(include=local) | {"data": ()}
    if study.classes == ALL_CLASSES:
        raise OncofedError(
            "A coordinator cannot see which classes the sites have. List them: --classes A,B,C."
        )
    for warning in departures_from_makers(study, cuts_slides=False):
        log.warning(warning)
    chosen = [name for name in defaults if name in study.model_fields_set]
    if unsent := [name for name in chosen if getattr(study, name) != defaults[name]]:
        announce(f"Not sent, since each site chooses its own when it joins: {', '.join(unsent)}.")
    return study.model_copy(update=defaults)


def fold_plan(study: Study, sites: Sequence[str]) -> "FoldPlan":
    """Plans a study's folds. Under masks no fit may lack a site, so each leaves itself out."""
    from oncofed.data.splits.at_site import FoldPlan  # which imports numpy

    has_fits_of_sites = study.leaves_sites_out and not study.secure_aggregation
    return FoldPlan(study, tuple(sites) if has_fits_of_sites else ())


def columns_read_by(study: Study) -> list[str]:
    """Returns the columns that a site must allow. A patient's or a breast's images need none."""
    from oncofed.data.columns.cells import columns_in  # which imports numpy

    units = [column for column in study.unit if column.lower() not in ("patient", "breast")]
    times = [study.time_column] if study.time_column else []
    return columns_in([*study.covariate, *study.subgroup]) + units + times
