"""What a study would have a site send, in the site's own words, for its officer to approve."""

from datetime import UTC, datetime

from oncofed.base.wording import counted, printable
from oncofed.data.columns.cells import columns_in
from oncofed.deploy.messages import RunHeader
from oncofed.federation import queries
from oncofed.runs.protections import protection_for
from oncofed.study.schema import Study
from oncofed.targets import target_for

# The settings that a description words in a line of their own.
_HAVE_OWN_LINE = {"classes", "model", "method", "validation_share", "test_share", "covariate"}
_HAVE_OWN_LINE |= {"secure_aggregation", "epsilon", "delta", "min_class_images"}


def description_of(header: RunHeader, study: Study) -> str:
    """Returns the text that the officer reviews. study: as the site has checked it."""
    protection = protection_for(study)
    training = f"{study.method}, for up to {counted(study.rounds, 'round')}"
    facts = {
        "Proposed": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Protection of patients": protection.noise_for_officer,
        "Secure aggregation": protection.masks_for_officer(len(header.sites)),
        "Sites": ", ".join(header.sites),
        "Task": target_for(study.classes).question,
        "Model": f"{study.model}{_built_as(header)}, if this site holds single images. If it holds "
        "slides' features, the model reads those as they are.",
        "Training": training if study.rounds else "only the last layer, solved once from sums",
        "Held out": f"{study.validation_share:.0%} to validate, and {study.test_share:.0%} to test",
        "Withheld": f"any class of under {counted(study.min_class_images, 'patient')}"
        + (", if its noisy count clearly shows that" if study.epsilon else ", but for its count"),
        "Columns that the model reads": ", ".join(columns_in(study.covariate)) or "none",
        "Subgroups that are scored": "; ".join(study.subgroup) or "none",
        "Other settings": _other_settings(header, study) or "oncofed's defaults",
    }
    # A line break in a coordinator's text could pass for a line of ours.
    lines = [f"{title}: {printable(' '.join(text.split()))}" for title, text in facts.items()]
    sent = [f"  - {part}" for part in _parts_sent(study)]
    return "\n".join([*lines, f"It would send{', with noise' if study.epsilon else ''}:", *sent])


def _built_as(header: RunHeader) -> str:
    """Names the layers that the site is to build, of which an encoder's name says nothing sure."""
    if not (blueprint := header.blueprint):
        return ""
    arguments = "".join(f", {name} = {value}" for name, value in blueprint.arguments.items())
    return f" (built as {blueprint.architecture}{arguments})"


def _other_settings(header: RunHeader, study: Study) -> str:
    usual = Study(epsilon=study.epsilon).model_dump(mode="json")
    changed = {
        n: v for n, v in header.study.items() if n not in _HAVE_OWN_LINE and v != usual.get(n)
    }
    changed |= {"personal_heads": True} if study.personal_heads else {}
    return ", ".join(f"{name} = {value}" for name, value in changed.items())


def _parts_sent(study: Study) -> list[str]:
    kinds = (
        q for q in queries.QUERIES if study.protection in q.answered_under and q.is_part_of(study)
    )
    return [query.notice.in_review for query in kinds if query.notice.in_review]
