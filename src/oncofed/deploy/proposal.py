"""Asks real sites whether they take part in a run, before any of them tells anything."""

from collections.abc import Mapping, Sequence

from oncofed.base.errors import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.base.wording import listed, some_of
from oncofed.deploy.meanings import check_meanings_agree
from oncofed.deploy.remote import Remote
from oncofed.federation import queries
from oncofed.federation.coordinator.aggregation import Aggregator
from oncofed.federation.coordinator.roster import from_all
from oncofed.federation.failures import Code, Failure, described

# A run that has begun can go on without a site that fails. These refusals have a cure, so it waits.
_CURABLE = (Code.HELD, Code.NEEDS_NOISE, Code.COLUMN, Code.CLASSES)


class HeldError(OncofedError):
    """Some sites' officers have yet to approve the study, and no site has refused it."""


def public_keys(aggregator: Aggregator, known: Mapping[str, str]) -> dict[str, str]:
    """Returns every site's signing key, and asks for those that did not come with a request."""
    sites = list(aggregator.transport.members)
    unknown = [site for site in sites if site not in known]
    replies = from_all(aggregator, queries.Identify(), unknown) if unknown else []
    fetched = {
        s: reply["key"].numpy().tobytes().hex() for s, reply in zip(unknown, replies, strict=True)
    }
    return {site: known.get(site) or fetched[site] for site in sites}


def propose(aggregator: Aggregator, run: str) -> dict[str, Tensors]:
    """Returns each site's terms for a new run, which needs the consent of all."""
    replies = dict(aggregator.singles(queries.Propose(), list(aggregator.transport.members)))
    _raise_if_any({site: r for site, r in replies.items() if isinstance(r, Failure)}, run)
    terms = {site: r for site, r in replies.items() if isinstance(r, Tensors)}
    check_meanings_agree({site: offer["meanings"] for site, offer in terms.items()})
    return terms


def propose_again(remote: Remote, sites: Sequence[str], run: str) -> None:
    """Checks that the sites which are connected consent to all that a resumed run asks."""
    replies = remote.ask(queries.Propose(), sites, needed=0)
    _raise_if_any({s: r for s, r in replies if isinstance(r, Failure) and r.code in _CURABLE}, run)


def _raise_if_any(failures: Mapping[str, Failure], run: str) -> None:
    if any(failure.code != Code.HELD for failure in failures.values()):
        raise OncofedError(some_of(described(failures), 5, "\n"))
    if failures:
        raise HeldError(
            f"The study {run} awaits approval at {listed(failures)}. Each site holds a study "
            "until its officer approves it, with `oncofed federation review`. Then run the same "
            "command again."
        )
