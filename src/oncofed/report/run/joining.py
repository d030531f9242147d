"""The report's section on what each site gains from the shared head and from a personal one."""

from collections.abc import Mapping
from math import isclose

from oncofed.base.wording import counted, some_of
from oncofed.metrics.records import Measured, Scored
from oncofed.report.scores import NAMES, WITH_INTERVALS, auc_gain, estimate, gain, measured
from oncofed.report.table import Estimate, Table
from oncofed.runs.results.model import Baseline, Baselines, EvaluationResults, Gain, RunResults

SHARED_MODEL = "These scores are of the shared model, which is the one for a new hospital."
_FEW_CASES = 5
_NONE = Estimate(None, None)
_ALONE_WITH_NOISE = (
    "Here a site alone has the same noise as in the study, which it would not need by itself. So "
    "joining looks better than it is. These AUCs come from noisy counts of their own, on pairs of "
    "patients from one site, and so differ from the AUC over all sites."
)
_OF_ONE_THRESHOLD = "sensitivity", "specificity"
_OVERALL = {
    1: "So on the whole, joining clearly raised the AUC.",
    0: "So the test cannot tell whether joining paid.",
    -1: "So on the whole, joining clearly lowered the AUC.",
}
_IN_OWN_REPORTS = "Each site's own report has its own gain{}."


def table(results: RunResults) -> Table:
    alone = results.baselines.alone if results.baselines else {}
    shared = results.seen.sites if results.seen else results.sites
    rows = [
        [
            site,
            NAMES[name],
            _score(alone.get(site), name),
            _score(shared.get(site), name),
            estimate(personal, name),
            _gain(personal.over_shared, name),
            _gain(personal.over_alone, name),
        ]
        for site, personal in results.personal.items()
        for name in ("auc", "balanced_accuracy")
    ]
    if (mean := results.mean_of_sites) and len(mean.sites) > 1:
        scores = map(_measured, (mean.alone, mean.shared, mean.personal))
        gains = (_measured(gap, signed=True) for gap in (mean.over_shared, mean.over_alone))
        rows.append([f"Mean of {len(mean.sites)} sites", NAMES["auc"], *scores, *gains])
    header = ["Site", "Score", "Alone", "Shared", "Personal", "Over shared", "Over alone"]
    empty = [title for i, title in enumerate(header) if all(row[i] is _NONE for row in rows)]
    caption = f"Each site's personal head, and its gains{WITH_INTERVALS}"
    return Table(header, rows, caption).without(*empty)


def brief(results: RunResults) -> Table:
    """Tabulates each site's AUCs narrowly, for a terminal. The gain is the last model's."""
    alone = results.baselines.alone if results.baselines and len(results.sites) > 1 else {}
    shared = results.seen.sites if results.seen and results.personal else results.sites
    models: dict[str, Mapping[str, Scored]] = {"AUC alone": alone, "Shared": shared}
    own = results.personal if has_own_heads(results) else {}
    models["Personal"] = own
    models = {title: sites for title, sites in models.items() if sites}
    rows = []
    for site in own or alone:
        personal = own.get(site)
        over = (personal.over_alone if alone else personal.over_shared) if personal else alone[site]
        aucs = (scores[site].test.auc if site in scores else None for scores in models.values())
        rows.append([site, *aucs, _gain(over, "auc")])
    return Table(["Site", *models, "Gain over alone" if alone else "Gain over shared"], rows)


def own_heads(results: RunResults) -> str:
    """Says what the sites' own heads give, which the headline scores leave out."""
    if not ((mean := results.mean_of_sites) and has_own_heads(results)):
        return ""
    return (
        "A site can also have a version whose last step is adjusted to its own patients, called a "
        f"personal head. That was done for {some_of(_with_own_heads(results))}"
        f"{', in at least one fold' * results.is_cross_validated}. With those heads, the mean of "
        f"the sites' AUCs is {_measured(mean.personal).text(2)}, against "
        f"{_measured(mean.shared).number(2)} with the shared one. {_caution_on_the_mean(results)}"
        "A personal head scores new images wherever their table names that site."
    )


def _caution_on_the_mean(results: RunResults) -> str:
    sites = results.mean_of_sites.sites if results.mean_of_sites else []
    scored = {site: results.personal[site].test.sizes for site in sites}
    rough = [site for site, sizes in scored.items() if min(filter(None, sizes)) < _FEW_CASES]
    if not rough:
        return ""
    return (
        f"That mean is rough, since a class has under {_FEW_CASES} test {results.data.noun}s at "
        f"{some_of(rough)}. "
    )


def has_own_heads(results: RunResults) -> bool:
    """Says whether any site's scores differ from the shared head's."""
    return bool(_with_own_heads(results))


def _with_own_heads(results: RunResults) -> list[str]:
    shared = results.seen.sites if results.seen else results.sites
    return [
        site
        for site, own in results.personal.items()
        if site not in shared or not isclose(own.test.loss or 0, shared[site].test.loss or 0)
    ]


def findings(results: RunResults) -> str:
    """Says for which sites joining paid, with the best model that it gives each."""
    if len(results.sites) == 1:
        return "There is only one site, so there is no federation to compare with training alone."
    sentences = _of_shared_model(results, results.baselines) if results.baselines else []
    gains = {site: head.over_alone for site, head in results.personal.items() if head.over_alone}
    if gains and has_own_heads(results):
        if (mean := results.mean_of_sites) and len(mean.sites) > 1:
            sentences.append(
                "With personal heads, the mean of the sites' AUCs is "
                f"{_measured(mean.personal).number()}, against {_measured(mean.alone).number()} "
                "when each trains alone: a gain of "
                f"{_measured(mean.over_alone, signed=True).text()}. In that mean, a tiny site "
                "counts as much as a large one."
            )
        sentences += _for_whom("Taking each site by itself, joining with a personal head", gains)
    if results.kind == "train" and not results.baselines:
        sentences.append("Add --baselines to set these against each site's training alone.")
    return " ".join(sentences)


def _of_shared_model(results: RunResults, baselines: Baselines) -> list[str]:
    """Gives the answer for all sites together, and then for each."""
    sentences = []
    if (within := baselines.within_sites) and within.gain.value is not None:
        lacks_some = 0 < len(baselines.alone) < len(results.sites)
        over = f", at the {len(baselines.alone)} that could also train alone," * lacks_some
        gap = _measured(within.gain, signed=True)
        sentences += [
            f"Within sites{over or ','} the federation's AUC is "
            f"{_measured(within.federated).number()}, against {_measured(within.alone).number()} "
            f"when each trains alone: a difference of {gap.text()}.",
            *[_OVERALL[gap.sign]] * (not results.seen),
        ]
    elif results.has_noisy_scores:
        sentences.append("The noise leaves the gain over training alone unknown.")
    how = "Using the others' model" if results.seen else "With the shared model, joining"
    sentences += _for_whom(how, dict(baselines.alone))
    sentences += _against_pooling(baselines.pooled) if baselines.pooled else []
    sentences += [_ALONE_WITH_NOISE] * results.has_noisy_scores
    if not results.scores_each_site:
        noiseless = ", against a model without any noise" * results.has_noisy_scores
        sentences.append(_IN_OWN_REPORTS.format(noiseless))
    return sentences


def _for_whom(subject: str, gains: dict[str, Gain]) -> list[str]:
    signs = {site: gain(site_gain, "auc").sign for site, site_gain in gains.items()}
    parts = [
        f"clearly {verb} the AUC of {some_of(sites)}"
        for sign, verb in ((1, "raised"), (-1, "lowered"))
        if (sites := [site for site in signs if signs[site] == sign])
    ]
    if unclear := sum(not sign for sign in signs.values()):
        where = counted(unclear, "site") if parts else "any site"
        parts.append(f"made no clear difference to the AUC of {where}")
    return [f"{subject} {', and '.join(parts)}."] if parts else []


def method(results: RunResults) -> str:
    if not results.baselines:
        return ""
    if results.baselines.pooled:
        return "Each site was also trained alone, and all data pooled, and tested likewise."
    noise = ", with the same noise," * results.has_noisy_scores
    return (
        f"Each site was also trained alone{noise} and the two models' AUCs were compared on pairs "
        "from one site."
    )


def own_finding(results: EvaluationResults, alone: Baseline) -> str:
    """Says what one real site gained over training alone."""
    gap = gain(alone, "auc")
    if gap.value is None:
        return "This site's test has one class, so it cannot show whether joining paid."
    verb = {1: "clearly raised", 0: "made no clear difference to", -1: "clearly lowered"}[gap.sign]
    subject = "Using the other sites' model" if results.leaves_sites_out else "Joining"
    finding = (
        f"{subject} {verb} this site's AUC: it is {estimate(results, 'auc').number()}, against "
        f"{estimate(alone, 'auc').number()} for a model of its own data alone. That is a "
        f"difference of {gap.text()}."
    )
    if (of_calls := gain(alone, "balanced_accuracy")).sign >= 0:
        return finding
    return (
        f"{finding} The shared model's calls are clearly worse here: its balanced accuracy "
        f"differs by {of_calls.text()}. `oncofed adapt` fits it to this site."
    )


def own_table(results: EvaluationResults, alone: Baseline) -> Table:
    rows = [
        [NAMES[name], estimate(alone, name), estimate(results, name), gain(alone, name)]
        for name in ("auc", "balanced_accuracy", *(() if results.classes else _OF_ONE_THRESHOLD))
    ]
    caption = f"This site alone, and the federation{WITH_INTERVALS}"
    return Table(["Score", "Alone", "Federated", "Gain from joining"], rows, caption)


def _against_pooling(pooled: Baseline) -> list[str]:
    gap, where = auc_gain(pooled)
    if gap.value is None:
        return []
    within = pooled.auc_within_sites
    auc = measured(within.theirs) if within else estimate(pooled, "auc")
    return [
        f"Pooling all data in one place gave an AUC{where} of {auc.number()}; "
        f"the federation differs from that by {gap.text()}."
    ]


def _score(scored: Scored | None, name: str) -> Estimate:
    return estimate(scored, name) if scored else _NONE


def _gain(gains: Gain | None, name: str) -> Estimate:
    return gain(gains, name) if gains else _NONE


def _measured(number: Measured | None, *, signed: bool = False) -> Estimate:
    return measured(number, signed=signed) if number else _NONE
