"""What a study would have a site send, in the site's own words, for its operator to approve."""

from datetime import UTC, datetime

from oncofed.base.wording import counted, listed, printable
from oncofed.data.cells import columns_in
from oncofed.deploy.messages import Heading
from oncofed.federation import tasks
from oncofed.study.schema import Study

_HEAD = "sums of the training images' features, and of their products, for the first model"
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
    tasks.SumPatches: "such sums within and outside any boxes, if the study looks for lesions",
    **dict.fromkeys((tasks.Train, tasks.SumGradients), _UPDATES),
    **dict.fromkeys((tasks.Validate, tasks.CountScores), _VALIDATION),
    **dict.fromkeys((tasks.Test, tasks.CountTestScores), _TEST),
    tasks.TestSubgroups: "the same by subgroup, for any column that this site allows",
    tasks.TestPersonal: "the same under this site's personal head, if the study makes one",
    tasks.TestMarks: "how many test images have boxes, and on how many a lesion finder hits one",
}


def description_of(heading: Heading, study: Study) -> str:
    """study: as the site has checked it."""
    kinds = tasks.answered(is_masked=study.secure_aggregation, is_noised=bool(study.epsilon))
    sent = [text for kind, text in _SENT.items() if kind in kinds]
    training = f"{study.method}, for any number of rounds and trials"
    masks = "No. The coordinator sees this site's own numbers."
    noise = "None. Nothing bounds what the numbers show of a patient."
    if study.secure_aggregation:
        masks = "Yes. The coordinator sees this site's counts, and of the rest only totals."
    if study.epsilon:
        whose = "that the sites share" if study.secure_aggregation else "of this site's own"
        noise = f"ε = {study.epsilon:g} and δ = {study.delta:g}. All below has noise {whose}."
        training = f"{study.method}, for {counted(study.rounds, 'round')}"
        if not study.rounds:
            training = "only the last layer, solved once from sums"
            sent.remove(_UPDATES)
        if study.classes:
            sent.remove(_VALIDATION)
    facts = {
        "Proposed": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Task": f"tell apart {listed(study.classes)}" if study.classes else "cancer or not",
        "Model": f"{study.model} for single images; slides keep their own features",
        "Training": training,
        "Sites": ", ".join(heading.sites),
        "Held out": f"{study.validation_share:.0%} to validate, and {study.test_share:.0%} to test",
        "Columns that the model reads": ", ".join(columns_in(study.covariate)) or "none",
        "Secure aggregation": masks,
        "Differential privacy": noise,
    }
    # A line break in a coordinator's text could pass for a line of ours.
    lines = [f"{title}: {printable(' '.join(text.split()))}" for title, text in facts.items()]
    return "\n".join([*lines, "It would send:", *(f"  - {part}" for part in sent)])
