"""What a study would have a site send, in the site's own words, for its operator to approve."""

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
    tasks.MeasureStatistics: "averages of the signals inside the network, if the model needs them",
    **dict.fromkeys((tasks.SumFeatures, tasks.SumClasses, tasks.SumDirections), _HEAD),
    **dict.fromkeys((tasks.Train, tasks.SumGradients), _UPDATES),
    **dict.fromkeys((tasks.Validate, tasks.CountScores), _VALIDATION),
    **dict.fromkeys((tasks.Test, tasks.CountTestScores), _TEST),
    tasks.TestSubgroups: "the same by subgroup, for any column that this site allows",
    tasks.TestPersonal: "the same under this site's personal head, if the study makes one",
}


def description_of(heading: Heading, study: Study) -> str:
    """study: as the site has checked it."""
    kinds = tasks.answered(is_masked=study.secure_aggregation, is_noised=bool(study.epsilon))
    sent = [_SENT[kind] for kind in kinds if kind in _SENT]
    if study.epsilon and not study.rounds:
        sent.remove(_UPDATES)
    rounds = counted(study.rounds, "round") if study.epsilon else "any number of rounds"
    masks = "No. The coordinator sees this site's own numbers."
    if study.secure_aggregation:
        masks = "Yes. The coordinator sees this site's counts, and of the rest only totals."
    noise = "None. Nothing bounds what the numbers show of a patient."
    if study.epsilon:
        how = (
            "the sites share the noise"
            if study.secure_aggregation
            else "with this site's own noise"
        )
        noise = f"ε = {study.epsilon:g} and δ = {study.delta:g} for each patient; {how}."
    facts = {
        "Task": f"tell apart {listed(study.classes)}"
        if study.classes
        else "cancer against the rest",
        "Training": f"{study.model} (for slides, their features), by {study.method}, in {rounds}",
        "Sites": ", ".join(heading.sites),
        "Columns that the model reads": ", ".join(columns_in(study.covariate)) or "none",
        "Secure aggregation": masks,
        "Differential privacy": noise,
    }
    # A line break in a coordinator's text could pass for a line of ours.
    lines = [f"{title}: {printable(' '.join(text.split()))}" for title, text in facts.items()]
    return "\n".join([*lines, "It would send:", *(f"  - {part}" for part in sent)])
