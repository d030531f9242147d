"""Asks real sites whether they take part in a run, before any of them tells anything."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.base.wording import some_of
from oncofed.deploy.desk import HELD, REFUSED, Desk
from oncofed.deploy.meanings import check_meanings_agree
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.remote import Remote
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import from_all
from oncofed.federation.failures import Code, Failure, described
from oncofed.federation.transport import Reply

# A run that has begun can go on without a site that fails. These refusals have a cure, so it waits.
_CURABLE = (Code.HELD, Code.NEEDS_NOISE, Code.COLUMN, Code.CLASSES)


def public_keys(aggregator: Aggregator, known: Mapping[str, str]) -> dict[str, str]:
    """Returns every site's signing key, and asks for those that did not come with a request."""
    sites = list(aggregator.transport.members)
    unknown = [site for site in sites if site not in known]
    replies = from_all(aggregator, queries.Identify(), unknown) if unknown else []
    fetched = {
        s: reply["key"].numpy().tobytes().hex() for s, reply in zip(unknown, replies, strict=True)
    }
    return {site: known.get(site) or fetched[site] for site in sites}


def propose(aggregator: Aggregator, run: RunHeader, desk: Desk) -> dict[str, Tensors]:
    """Returns each site's terms for a new run, which needs the consent of all."""
    ask, sites = partial(aggregator.singles, queries.Propose()), list(aggregator.transport.members)
    replies = _once_approved(lambda asked: dict(ask(asked)), sites, run, desk)
    terms = {site: r for site, r in replies.items() if isinstance(r, Tensors)}
    check_meanings_agree({site: offer["meanings"] for site, offer in terms.items()})
    return terms


def propose_again(remote: Remote, sites: Sequence[str], run: RunHeader, desk: Desk) -> None:
    """Checks that the sites which are connected consent to all that a resumed run asks."""

    def ask(asked: Sequence[str]) -> dict[str, Reply]:
        replies = remote.ask(queries.Propose(), asked, needed=0)
        return {s: r for s, r in replies if isinstance(r, Tensors) or r.code in _CURABLE}

    _once_approved(ask, sites, run, desk)


def _once_approved(
    ask: Callable[[Sequence[str]], dict[str, Reply]],
    sites: Sequence[str],
    run: RunHeader,
    desk: Desk,
) -> dict[str, Reply]:
    """Asks again while any site holds the study. Then it asks all, whose terms may have changed."""
    asked = sites
    while True:
        replies = ask(asked)
        failures = {site: r for site, r in replies.items() if isinstance(r, Failure)}
        if refusals := {site: f for site, f in failures.items() if f.code != Code.HELD}:
            desk.note(run.run, REFUSED, refusals)
            raise OncofedError(some_of(described(refusals), 5, "\n"))
        if not failures and asked == sites:
            return replies
        if failures:
            desk.note(run.run, HELD, failures)
            desk.hold(run.as_approved.run, failures)
        asked = list(failures) or sites
