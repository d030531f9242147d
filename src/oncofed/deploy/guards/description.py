"""What a study would have a site send, in the site's own words, for its officer to approve."""

from datetime import UTC, datetime

from oncofed.base.wording import counted, listed, printable
from oncofed.data.checks.image_kind import Glance
from oncofed.data.settings import OF_THE_TASK
from oncofed.deploy.guards.review import PART_SENT
from oncofed.deploy.messages import RunHeader
from oncofed.federation import queries
from oncofed.runs.protections import protection_for
from oncofed.study.choice import choice_for
from oncofed.study.schema import Study
from oncofed.study.settings import Particulars
from oncofed.targets import target_for

# The settings that a description words in a line of their own.
_HAVE_OWN_LINE = {"model", "method", "validation_share", "test_share", "covariate"}
_HAVE_OWN_LINE |= {"secure_aggregation", "epsilon", "delta", "min_class_images", "folds"}
_HAVE_OWN_LINE |= {"test_only", "label_columns", "personal_heads"}
_HAVE_OWN_LINE |= {*OF_THE_TASK, *Particulars.model_fields}
_NOT_STATED = "not stated"


def description_of(header: RunHeader, study: Study, holds_slides: bool | None = None) -> str:
    """Returns the text that the officer reviews. study: as the site has checked it."""
    facts = {
        "Title": study.title or _NOT_STATED,
        "Purpose": study.purpose or _NOT_STATED,
        "Investigator": study.investigator or _NOT_STATED,
        "Ethics reference": study.ethics or _NOT_STATED,
        "Proposed": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Sites": ", ".join(header.sites),
        "Task": _task(header, study),
        "Cohort": " and ".join(header.question.where),
        **_work(header, study),
        "Model": _model(header, study, holds_slides),
        "Columns": _columns(header, study),
        **terms_of(study, len(header.sites)),
        "Withheld": _withheld(study) + _limits_of_withholding(study),
        "Other settings": _other_settings(header, study),
    }
    # A line break in a coordinator's text could pass for a line of ours.
    lines = [
        f"{title}: {printable(' '.join(text.split()))}" for title, text in facts.items() if text
    ]
    sent = [PART_SENT + part for part in parts_sent(study, holds_slides)]
    return "\n".join(
        [*lines, f"What leaves this site{', with noise' if study.epsilon else ''}:", *sent]
    )


def terms_of(study: Study, n_sites: int) -> dict[str, str]:
    """Says what a study costs each site, and how its patients are protected."""
    protection = protection_for(study)
    cost = f"ε = {study.epsilon:g} and δ = {study.delta:g}, once" if study.epsilon else ""
    return {
        "Cost": cost or "no ε is charged, since nothing bounds what an exact study shows",
        "Protection of patients": protection.noise_for_officer,
        "Secure aggregation": protection.masks_for_officer(n_sites),
    }


def is_a_query_of(kind: type[queries.Query], study: Study) -> bool:
    """Says whether a study of this aim, outcome and protection may have such a query at all."""
    return (
        study.protection in kind.answered_under
        and (study.aim or "training") in kind.serves
        and kind.is_of_survival in (None, study.is_of_survival)
    )


def _task(header: RunHeader, study: Study) -> str:
    questions = [
        header.question.model_copy(update={"label_column": c}) for c in study.label_columns
    ]
    tasks = [
        target_for(study.classes, q.outcome(study)).question for q in questions or [header.question]
    ]
    if not questions:
        return tasks[0]
    cost = (
        "All of them together have the cost below."
        if study.epsilon
        else "Two outcomes' sums can differ by a single patient, whose features they then show."
    )
    return f"{'; '.join(tasks)}. What is listed below leaves once for each of these. {cost}"


def _work(header: RunHeader, study: Study) -> dict[str, str]:
    """Says what the site is asked to do, and who gets what comes of it."""
    if study.aim == "inspection":
        return {
            "Asked": "to count its patients, and check that its data agrees with the other sites'",
            "Who gets the results": "the coordinator. No model is kept.",
        }
    others = f"; and {study.recipients}" if study.recipients else ""
    if study.aim == "evaluation":
        return {
            "Asked": f"to test the finished model of {header.model_of} on all its patients. "
            "Nothing is trained on them.",
            "Who gets the results": "the coordinator, these sites, and those that trained the "
            f"model{others}",
        }
    rounds = f"{study.method}, for up to {counted(study.rounds, 'round')}"
    testers = "".join(f", {site} (which only tests it)" for site in study.test_only)
    return {
        "Training": rounds if study.rounds else "only the last layer, solved once from sums",
        "Testing": _testing(study),
        "Personal model": "this site may also fit a last layer of its own, which never leaves it"
        * study.personal_heads,
        "Who gets the model and the report": f"the coordinator, these sites{testers}, any member "
        f"that tests it later{others}",
    }


def _withheld(study: Study) -> str:
    patients = counted(study.min_class_images, "patient")
    if study.is_of_survival:
        return f"a whole split (training or test) with the event in under {patients}"
    return f"any class of under {patients}"


def _limits_of_withholding(study: Study) -> str:
    if study.epsilon:
        return ", if its noisy count clearly shows that"
    return ", but for its count" + bool(study.folds) * (
        ". That holds in each fold by itself. Two folds can differ by a single patient, whose "
        "features their sums then show."
    )


def _testing(study: Study) -> str:
    alone = " This site also trains a model alone, to compare." * study.baselines
    if not study.folds:
        shares = f"{study.validation_share:.0%} to validate, and " * bool(study.validation_share)
        shares += f"{study.test_share:.0%} to test"
        return f"patients are held out: {shares}.{alone}"
    without = "this site" if study.leaves_sites_out else "that patient"
    in_folds = "" if study.epsilon or study.leaves_sites_out else f", in {study.folds} folds"
    return f"every patient is tested once, by a model made without {without}{in_folds}.{alone}"


def _model(header: RunHeader, study: Study, holds_slides: bool | None) -> str:
    of_images, of_slides = f"{study.model}{_built_as(header)}", "reads slides' features as they are"
    if holds_slides is None:
        return f"{of_images}, if this site holds single images. Otherwise it {of_slides}."
    return f"it {of_slides}" if holds_slides else of_images


def _columns(header: RunHeader, study: Study) -> str:
    uses = {
        "the outcome and the cohort are read from": [
            *study.label_columns,
            *header.question.columns,
        ],
        "the time of follow-up is read from": list(filter(None, [study.time_column])),
        "the model reads": study.covariate,
        "subgroups are scored by": study.subgroup,
        "units are formed by": study.unit,
    }
    parts = [f"{use} {listed(columns)}" for use, columns in uses.items() if columns]
    return "; ".join(parts) or "none but the label, and the patient's ID, which never leaves"


def _built_as(header: RunHeader) -> str:
    """Names the layers that the site is to build, of which an encoder's name says nothing sure."""
    if not (blueprint := header.blueprint):
        return ""
    arguments = "".join(f", {name} = {value}" for name, value in blueprint.arguments.items())
    return f" (built as {blueprint.architecture}{arguments})"


def _other_settings(header: RunHeader, study: Study) -> str:
    chosen = {}
    if study.rules.chooses_encoder:
        chosen = choice_for(Glance(), {}).settings | {"recipe": study.recipe}
    usual = Study(epsilon=study.epsilon, **chosen).model_dump(mode="json")
    changed = {
        n: v for n, v in header.study.items() if n not in _HAVE_OWN_LINE and v != usual.get(n)
    }
    if study.aim in ("inspection", "evaluation"):  # which train nothing
        changed = {n: v for n, v in changed.items() if n not in ("keep", "patience")}
    return ", ".join(f"{name} = {value}" for name, value in changed.items())


def parts_sent(study: Study, holds_slides: bool | None) -> list[str]:
    return [
        kind.notice.in_review
        for kind in queries.QUERIES
        if kind.notice.in_review and is_a_query_of(kind, study) and kind.is_part_of(study)
        if None in (kind.is_of_slides, holds_slides) or kind.is_of_slides == holds_slides
    ]
