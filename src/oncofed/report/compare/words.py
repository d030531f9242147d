"""What a grid's comparisons found, in plain sentences."""

from collections.abc import Callable
from statistics import fmean

from oncofed.base.files import safe_name
from oncofed.base.grouping import gather
from oncofed.base.wording import counted, listed, some_of
from oncofed.report.modalities import modality_words
from oncofed.report.run.words import leaky_validation, method_title
from oncofed.report.scores import NAMES
from oncofed.report.targets import target_report
from oncofed.runs.results.grid import Condition, GridResults
from oncofed.study.schema import ROUND_ZERO_SETTINGS

_NAMED_BY_VALUE = ("scenario", "model", "scheme")
_SLIGHT_CHANGE = 0.02  # of AUC


def title_of(axes: dict[str, str]) -> str:
    """Returns the readable name of a condition or an arm."""
    special: dict[str, Callable[[str], str]] = {
        "method": method_title,
        "recipe": "{} recipe".format,
    }
    special["epsilon"] = lambda value: "no noise" if value == "inf" else f"ε = {value}"
    special |= dict.fromkeys(_NAMED_BY_VALUE, str)
    parts = (special[k](v) if k in special else f"{k} {v}" for k, v in axes.items())
    return ", ".join(
        {"as-given": "sites as given", "dealt": "dealt sites"}.get(p, p) for p in parts
    )


def key_of(axes: dict[str, str]) -> str:
    return safe_name("-".join(axes.values()))


def arm_names(condition: Condition) -> list[str]:
    return [title_of(arm.arm) for arm in condition.arms]


def score_name(results: GridResults) -> str:
    name = NAMES[results.settings["score"]]
    return name if name in ("AUC", "F1") else name[0].lower() + name[1:]


def what_was_done(results: GridResults) -> str:
    settings = results.settings
    parts = [
        modality_words(results).model_name,
        counted(len(results.rows), "run"),
    ]
    return " · ".join(filter(None, [*parts, counted(settings["seeds"], "seed")]))


def headline(results: GridResults) -> str:
    conditions = results.conditions
    won = gather((arm_names(c)[c.winner] for c in conditions if c.winner is not None), str)
    if not any(gap.interval for c in conditions for gap in c.differences):
        return "These runs cannot name a winner."
    differ_at_once = any(arm.arm.keys() & ROUND_ZERO_SETTINGS for c in conditions for arm in c.arms)
    if not (results.settings.get("rounds", 1) or differ_at_once):
        return "With no rounds, no method ran, and none was compared."
    if not won:
        return "No method is clearly the best: it is a tie."
    if len(conditions) == 1:
        return f"{next(iter(won))} is clearly the best."
    wins = " and ".join(f"{name} in {len(where)}" for name, where in won.items())
    ties = " The rest have no winner." if sum(map(len, won.values())) < len(conditions) else ""
    return f"Clearly the best: {wins} of {len(conditions)} comparisons.{ties}"


def rule(results: GridResults) -> str:
    arms = list(dict.fromkeys(name for c in results.conditions for name in arm_names(c)))
    named = listed(arms) if len(arms) < 7 else some_of(arms)
    return (
        f"This compares {named}. Each is run under several seeds, which are different "
        "random draws. Under one seed, all get the same division of the data, the same starting "
        f"model and the same order of {results.data.noun}s. A winner must beat every rival in "
        f"{score_name(results)}, by more than the luck of seeds and of test patients explains. "
        "Each comparison is corrected for its own number of pairs"
        + (
            ", and for the training images that folds share."
            if results.settings.get("folds")
            else "."
        )
    )


def methods(results: GridResults) -> str:
    """Returns a paragraph for a manuscript, on what all runs share."""
    settings, conditions = results.settings, results.conditions
    arms = listed(dict.fromkeys(name for c in conditions for name in arm_names(c)))
    tested = "by cross-validation" if settings.get("folds") else "on held-out test patients"
    within = " within sites" * any(condition.within_sites for condition in conditions)
    return (
        f"We compared {arms} in a federation that was simulated on one machine, on "
        f"{counted(results.data.images, results.data.noun)}. The conditions were: "
        f"{'; '.join(title_of(c.condition) for c in conditions)}. Each was run with "
        f"{counted(settings['seeds'], 'seed')}, and within a seed all shared the partition, the "
        f"first weights and the batch order. The main score was the {score_name(results)}{within}, "
        f"measured {tested}. Differences were paired by seed and by patient. Their 95% intervals "
        "allow for both, and have Bonferroni's correction for the number of pairs. We used oncofed "
        f"{results.versions['oncofed']} with PyTorch {results.versions['torch']}."
    )


def verdict(results: GridResults, condition: Condition) -> str:
    names, best, behind = arm_names(condition), condition.best, condition.behind
    if best is None:
        return f"No run gave a {score_name(results)}."
    if not condition.differences:
        return f"{names[best]} has no rival to be compared with."
    if condition.winner is not None:
        return f"{names[best]} is clearly the best."
    if not any(gap.interval for gap in condition.differences):
        return (
            "No winner can be named: that takes two seeds or folds, and five test patients of "
            "each class."
        )
    gaps = {gap.arms[1]: gap for gap in condition.differences if gap.arms[0] == best}
    tied = [n for n, gap in gaps.items() if gap.interval and n not in behind]
    unjudged = [n for n in range(len(names)) if n not in (best, *tied, *behind)]
    if not behind and not unjudged:
        return "A tie: none is clearly behind the best mean."
    lists = {"A tie between": [best, *tied] if tied else [], "Clearly behind:": behind}
    lists["Too few finished runs to compare:"] = unjudged
    return " ".join(
        f"{title} {some_of([names[n] for n in arms], 8, '; ')}."
        for title, arms in lists.items()
        if arms
    )


def round_zero(condition: Condition) -> str:
    if not (count := condition.kept_round_0):
        return ""
    runs = sum(len(arm.runs) for arm in condition.arms)
    return (
        f"Round 0 won in {count} of {runs} runs. It is the same for all, so those kept models "
        "compare nothing: the verdict is on the last rounds."
    )


def leak_notice(results: GridResults) -> str:
    return (
        "This study repeats a leak on purpose. The scores marked “inflated” rest on images that "
        "the models have seen, or on their copies; the other test scores are held out."
        + leaky_validation(results)
    )


def _has_stood_still(condition: Condition) -> bool:
    curves = [curve for arm in condition.arms for curve in arm.curves]
    ends = [(c[0].auc, c[-1].auc) for c in curves if len(c) > 1 and c[0].round == 0]
    moves = [abs(last - first) for first, last in ends if first is not None and last is not None]
    return bool(moves) and fmean(moves) < _SLIGHT_CHANGE


def cautions(results: GridResults) -> list[str]:
    rows, sentences = results.rows, target_report(results).grid_cautions()
    if results.settings.get("epsilon") or any("epsilon" in row for row in rows):
        sentences.append(
            "These runs simulate differential privacy, and protect nobody: their noise came from "
            "the seeds, and their scores are exact."
        )
    if any(condition.within_sites for condition in results.conditions):
        sentences.append(
            "Knowing only the site goes some way towards knowing the label. So the differences and "
            f"the verdict are of the {score_name(results)} within sites, which no model can raise "
            "by recognising the site. The means beside them are over all sites."
        )
    if failed := sum(bool(row["problem"]) for row in rows):
        sentences.append(
            f"{failed} of {len(rows)} runs failed. Differences use the seeds that both finished."
        )
    if alarmed := sum(bool(row.get("alarms")) for row in rows):
        sentences.append(
            f"{alarmed} of {len(rows)} runs raised an alarm: the model calls nearly every image "
            "one class, or may only recognise the site. results.csv says which."
        )
    if any(map(_has_stood_still, results.conditions)):
        sentences.append(
            "This says little about the methods. All of them start from the same fitted model, and "
            "their rounds of training hardly moved its validation AUC. Try an unfitted start "
            "(--head random), or larger steps (a higher --lr)."
        )
    gaps = [gap for condition in results.conditions for gap in condition.differences]
    if any(gap.interval and gap.interval[1] - gap.interval[0] > 1 for gap in gaps):
        sentences.append("Some intervals are too wide to say anything. More --seeds narrow them.")
    if zero := sum(bool(condition.kept_round_0) for condition in results.conditions):
        sentences.append(
            f"In {counted(zero, 'comparison')} some runs kept round 0, which is the same for all. "
            "There the last rounds are compared."
        )
    return sentences
