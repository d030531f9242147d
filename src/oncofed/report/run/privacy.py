"""The report's section on what protected the patients, and against whom."""

from oncofed.report.table import Table
from oncofed.runs.results import AnyModel, Trained
from oncofed.runs.results.one_model import Privacy

_SIMULATION_NOTICE = (
    "This is a simulation of privacy, and protects nobody: its noise came from the seed, and its "
    "folder holds exact scores. It shows what the guarantee would cost."
)


def notice(results: AnyModel) -> str:
    """Returns what a reader must know about the noise before reading any score."""
    if not (privacy := results.privacy):
        return ""
    if privacy.simulated:
        return f"Trained under {_terms(privacy)}. {_SIMULATION_NOTICE}"
    return (
        f"Random noise limits what these results can show of any one {privacy.unit}. That is "
        f"{_terms(privacy)}, where a smaller ε protects more. Every count here has that noise, so "
        "two counts of the same thing do not agree. The intervals allow for it."
    )


def table(results: AnyModel) -> Table:
    rows, privacy = [], results.privacy
    if privacy and privacy.shared_noise:
        rows += [
            ["Whoever gets the model or this report", _bound(privacy, privacy.epsilon)],
            ["The coordinator, even with the help of one site", _bound(privacy, privacy.epsilon)],
            ["The coordinator with all other sites", _bound(privacy, privacy.epsilon_alone)],
        ]
    elif privacy:
        everyone = "Anyone outside the site, the coordinator and all other sites together included"
        rows.append([everyone, _bound(privacy, privacy.epsilon)])
    elif results.settings.get("secure_aggregation"):
        rows += [
            [
                "The coordinator",
                "Each site's class counts, and otherwise only totals over sites. Those have no "
                "noise, and can show whether a person is a patient.",
            ],
            ["The coordinator with all other sites", "A site's own sums and updates"],
            ["Whoever gets the model", "Nothing bounds what it shows of a patient"],
        ]
    title = "What holds" if privacy else "What they can learn"
    return Table(["Against whom", title], rows, "What protects the patients.")


def caveats(results: AnyModel) -> str:
    sentences, privacy = [], results.privacy
    if results.kind == "train":
        sentences.append(
            "That is what real sites would get. Nothing was hidden in this simulation."
        )
    if privacy:
        sentences.append(
            "The guarantee covers all that leaves a site in one run, for a patient who is at one "
            "site only. Each further run on the same patients weakens it, since ε and δ add up."
        )
    if results.kind == "evaluate":
        return " ".join([*sentences, "It is of the test alone, and says nothing of the model."])
    if privacy and results.is_cross_validated:
        sentences.append(
            "Each fold is such a run, and so is the final model's."
            if privacy.simulated
            else "Training and the test of every patient are both within it."
        )
    if privacy and results.settings["personal_heads"]:
        sentences.append(
            "A site may also adjust the model to its own patients. That personal head has no "
            "protection, and so must stay at its site."
        )
    if results.settings["baselines"] and not results.is_from_sums:
        sentences.append("The baselines have neither masks nor noise.")
    return " ".join(sentences)


def methods(results: Trained) -> list[str]:
    settings, privacy = results.settings, results.privacy
    verb = "was simulated" if results.kind == "train" else "was used"
    sentences = []
    if settings.get("secure_aggregation"):
        sentences.append(
            f"Secure aggregation by pairwise masks {verb}, under which the coordinator sees only "
            "each site's class counts, and totals over three sites or more."
        )
    if results.is_from_sums and not privacy:
        sentences.append(
            "The study was exact: it had no differential privacy, so nothing bounds what its sums "
            "or its model show of a patient."
        )
    if privacy:
        noise = "that the sites shared" if privacy.shared_noise else "that each site added in full"
        sentences.append(
            f"The Gaussian mechanism {verb} for {_terms(privacy)}, with noise {noise}."
        )
    if privacy and privacy.shared_noise:
        sentences.append(
            "That holds even if one site colludes with the coordinator. If all the others did, ε "
            f"would be {privacy.epsilon_alone:.3g}."
        )
    if privacy and settings["rounds"]:
        sentences.append(
            f"Each patient's gradient was clipped to length {settings['clip_norm']:g}."
        )
    if results.has_noisy_scores:
        sentences.append("All counts and scores are of patients, and carry that noise.")
    return sentences


def _terms(privacy: Privacy) -> str:
    return (
        f"differential privacy for each {privacy.unit}, at ε = {privacy.epsilon:.3g} and "
        f"δ = {privacy.delta:g}"
    )


def _bound(privacy: Privacy, epsilon: float) -> str:
    return f"ε = {epsilon:.3g}, δ = {privacy.delta:g}, for each {privacy.unit}"
