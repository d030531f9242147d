"""What a grid's comparisons found, in plain sentences."""

from oncofed.data.groups import gather
from oncofed.errors import counted, some_of
from oncofed.files import safe_name
from oncofed.report.tables import NAMES, Metrics
from oncofed.report.words import METHODS

_BARE = ("scenario", "model", "scheme")


def title_of(axes: dict[str, str]) -> str:
    """Of a condition or an arm."""
    special = {"method": lambda value: METHODS[value], "recipe": "{} recipe".format}
    special |= dict.fromkeys(_BARE, str)
    parts = (special[k](v) if k in special else f"{k} {v}" for k, v in axes.items())
    return ", ".join(
        {"as-given": "sites as given", "dealt": "dealt sites"}.get(p, p) for p in parts
    )


def key_of(axes: dict[str, str]) -> str:
    return safe_name("-".join(axes.values()))


def arm_names(condition: Metrics) -> list[str]:
    return [title_of(arm["arm"]) for arm in condition["arms"]]


def score_name(metrics: Metrics) -> str:
    name = NAMES[metrics["settings"]["score"]]
    return name if name in ("AUC", "F1") else name[0].lower() + name[1:]


def what_was_done(metrics: Metrics) -> str:
    settings = metrics["settings"]
    parts = [settings.get("model"), counted(len(metrics["results"]), "run")]
    return " · ".join(filter(None, [*parts, counted(settings["seeds"], "seed")]))


def headline(metrics: Metrics) -> str:
    conditions = metrics["conditions"]
    won = gather(
        (c for c in conditions if c["winner"] is not None), lambda c: arm_names(c)[c["winner"]]
    )
    if not any(gap["interval"] for c in conditions for gap in c["differences"]):
        return "These runs cannot name a winner."
    if not metrics["settings"].get("rounds", 1):
        return "With no rounds, no method ran, and none was compared."
    if not won:
        return "No method is clearly the best: it is a tie."
    if len(conditions) == 1:
        return f"{next(iter(won))} is clearly the best."
    wins = " and ".join(f"{name} in {len(where)}" for name, where in won.items())
    ties = " The rest have no winner." * (sum(map(len, won.values())) < len(conditions))
    return f"Clearly the best: {wins} of {len(conditions)} comparisons.{ties}"


def rule(metrics: Metrics) -> str:
    return (
        f"A winner must beat every rival in {score_name(metrics)} by more than the luck of seeds "
        "and of test patients explains. Within a seed, all share the partition, the first weights "
        "and the batch order. Each comparison is corrected for its own number of pairs."
    )


def verdict(metrics: Metrics, condition: Metrics) -> str:
    names, best, behind = arm_names(condition), condition["best"], condition["behind"]
    if best is None:
        return f"No run gave a {score_name(metrics)}."
    if not condition["differences"]:
        return f"{names[best]} has no rival to be compared with."
    if condition["winner"] is not None:
        return f"{names[best]} is clearly the best."
    if not any(gap["interval"] for gap in condition["differences"]):
        return "No winner can be named: that takes two seeds, and five test patients of each class."
    gaps = {gap["arms"][1]: gap for gap in condition["differences"] if gap["arms"][0] == best}
    tied = [n for n, gap in gaps.items() if gap["interval"] and n not in behind]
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


def round_zero(condition: Metrics) -> str:
    if not (count := condition["kept_round_0"]):
        return ""
    runs = sum(len(arm["runs"]) for arm in condition["arms"])
    return (
        f"Round 0 won in {count} of {runs} runs. It is the same for all, so those kept models "
        "compare nothing: the verdict is on the last rounds."
    )


def cautions(metrics: Metrics) -> list[str]:
    rows, found = metrics["results"], []
    if failed := sum(bool(row["problem"]) for row in rows):
        found.append(
            f"{failed} of {len(rows)} runs failed. Differences use the seeds that both finished."
        )
    if alarmed := sum(bool(row.get("alarms")) for row in rows):
        found.append(
            f"{alarmed} of {len(rows)} runs raised an alarm: the model calls nearly every image "
            "one class, or may only recognise the site. results.csv says which."
        )
    if zero := sum(bool(condition["kept_round_0"]) for condition in metrics["conditions"]):
        found.append(
            f"In {counted(zero, 'comparison')} some runs kept round 0, which is the same for all. "
            "There the last rounds are compared."
        )
    return found
