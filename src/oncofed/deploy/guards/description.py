"""What a study would have a site send, in the site's own words, for its officer to approve."""

import math
from datetime import UTC, datetime

from oncofed.base.wording import counted, listed, printable
from oncofed.data.cells import columns_in
from oncofed.deploy.messages import Heading
from oncofed.federation import tasks
from oncofed.privacy.accountant import most_found
from oncofed.runs.guarantee import budget_of
from oncofed.study.schema import Study

_HEAD = "sums of the training images' features, and maybe of their products, for the first model"
_VALIDATION = "histograms of the model's outputs on the validation images"
_TEST = "histograms, and counts of right and wrong calls, on the test images"
_UPDATES = "in each round, what the training images change in the model"
_SENT: dict[type, str] = {
    tasks.Enrol: "how many of each class are in training, validation and the test",
    **dict.fromkeys(
        (tasks.DescribeAppearance, tasks.SumDescriptions),
        "the numbers of patients and of copies; the images' average brightness, colour and detail",
    ),
    tasks.SumCovariates: "the count, sum and sum of squares of each column that the model reads",
    tasks.SumTiles: "the sum of tiles' features and of their squares, if this site has slides",
    tasks.MeasureStatistics: "averages of the signals inside the network, if the model needs them",
    **dict.fromkeys((tasks.SumFeatures, tasks.SumClasses, tasks.SumDirections), _HEAD),
    tasks.SumPatches: "such sums within and outside any boxes around lesions",
    **dict.fromkeys((tasks.Train, tasks.SumGradients), _UPDATES),
    **dict.fromkeys((tasks.Validate, tasks.CountScores), _VALIDATION),
    **dict.fromkeys((tasks.Test, tasks.CountTestScores), _TEST),
    tasks.TestSubgroups: "the same for each of the subgroups above",
    tasks.TestPersonal: "the same under this site's personal head",
    tasks.TestMarks: "how many test images have boxes, and on how many a lesion finder hits one",
}
# The settings that a description words in a line of their own.
_WORDED = {"classes", "model", "method", "validation_share", "test_share", "covariate"}
_WORDED |= {"secure_aggregation", "epsilon", "delta", "min_class_images"}
_EXACT = (
    "NONE. This study is exact. A coordinator who has a person's image can tell whether that "
    "person is a patient here, and with what diagnosis. In trials that worked for every patient. "
    "From several runs it can rebuild the numbers that describe a patient's image. Whoever gets "
    "the model can learn some of this too. Approve it only if you would trust the coordinator "
    "with your list of patients and diagnoses."
)
_MASKS_OF_EXACT = (
    "Yes. The coordinator sees this site's counts, and of the rest only totals. That hides no "
    "patient, and a total can still show which site a patient is from. If no other site has boxes, "
    "or patients of some subgroup, that total is this site's own."
)


def description_of(heading: Heading, study: Study) -> str:
    """study: as the site has checked it."""
    training = f"{study.method}, for up to {counted(study.rounds, 'round')}"
    facts = {
        "Proposed": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Protection of patients": _guarantee(study),
        "Secure aggregation": _masks(study, len(heading.sites)),
        "Sites": ", ".join(heading.sites),
        "Task": f"tell apart {listed(study.classes)}" if study.classes else "cancer or not",
        "Model": f"{study.model}{_built_as(heading)} for single images; slides keep their features",
        "Training": training if study.rounds else "only the last layer, solved once from sums",
        "Held out": f"{study.validation_share:.0%} to validate, and {study.test_share:.0%} to test",
        "Withheld": f"any class of under {counted(study.min_class_images, 'patient')}"
        + (", if its noisy count clearly shows that" if study.epsilon else ", but for its count"),
        "Columns that the model reads": ", ".join(columns_in(study.covariate)) or "none",
        "Subgroups that are scored": "; ".join(study.subgroup) or "none",
        "Other settings": _other_settings(heading, study) or "the usual ones",
    }
    # A line break in a coordinator's text could pass for a line of ours.
    lines = [f"{title}: {printable(' '.join(text.split()))}" for title, text in facts.items()]
    sent = [f"  - {part}" for part in _parts_sent(study)]
    return "\n".join([*lines, f"It would send{', with noise' if study.epsilon else ''}:", *sent])


def _built_as(heading: Heading) -> str:
    """A published encoder's name says nothing sure of the layers that the site is to build."""
    if not (blueprint := heading.blueprint):
        return ""
    arguments = "".join(f", {name} = {value}" for name, value in blueprint.arguments.items())
    return f" (built as {blueprint.architecture}{arguments})"


def _guarantee(study: Study) -> str:
    if not study.epsilon:
        return _EXACT
    return (
        f"Differential privacy, at ε = {study.epsilon:g} and δ = {study.delta:g}. "
        f"{_in_plain_words(study.epsilon, study.delta)} An image without a patient ID is protected "
        "only by itself."
    )


def _in_plain_words(epsilon: float, delta: float) -> str:
    """Says what a guarantee means for a patient."""
    if (share := most_found(epsilon, delta)) > 0.9:
        return "That is so weak that it promises almost nothing: judge it as an exact study."
    return (
        "A test of whether someone is a patient here, which wrongly says yes for 1% of other "
        f"people, finds at most {math.ceil(1000 * share) / 10:g}% of the patients."
    )


def _masks(study: Study, sites: int) -> str:
    if not study.secure_aggregation:
        return f"No. The coordinator sees this site's own{' noisy' * bool(study.epsilon)} numbers."
    if not study.epsilon:
        return _MASKS_OF_EXACT
    return (
        "Yes. The coordinator sees this site's noisy counts, and of the rest only noisy totals. "
        "If you confirm the roster, the sites share the noise, which gives a better model. The "
        "guarantee then holds unless two other sites collude with the coordinator; if all did, ε "
        f"would be {budget_of(study).epsilon_alone(sites):.2g}."
    )


def _other_settings(heading: Heading, study: Study) -> str:
    usual = Study(epsilon=study.epsilon).model_dump(mode="json")
    changed = {n: v for n, v in heading.study.items() if n not in _WORDED and v != usual.get(n)}
    changed |= {"personal_heads": True} if study.personal_heads else {}
    return ", ".join(f"{name} = {value}" for name, value in changed.items())


def _parts_sent(study: Study) -> list[str]:
    is_asked: dict[type, object] = {
        **dict.fromkeys((tasks.Train, tasks.SumGradients), study.rounds),
        **dict.fromkeys((tasks.SumPatches, tasks.TestMarks), study.pooling == "lesions"),
        tasks.SumCovariates: study.covariate,
        tasks.TestSubgroups: study.subgroup,
        tasks.TestPersonal: study.personal_heads,
        tasks.CountScores: not study.classes,
    }
    kinds = tasks.answered(is_masked=study.secure_aggregation, is_noised=bool(study.epsilon))
    return [text for kind, text in _SENT.items() if kind in kinds and is_asked.get(kind, True)]
