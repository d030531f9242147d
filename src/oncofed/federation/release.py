"""The one door out of a site. docs/messages.md lists what passes it."""

from oncofed.base.tensors import Tensors
from oncofed.federation.failures import Code, RefusalError
from oncofed.federation.queries import Query
from oncofed.federation.queries.contract import Noised
from oncofed.federation.site.private import PrivateSite
from oncofed.federation.site.site import Site
from oncofed.privacy.noise import noised


def answer(site: Site, query: Query) -> Tensors:
    """Computes a reply from the images that it may rest on, adds any noise, and checks it.

    It raises `RefusalError` in the place of a reply. A real site then masks the reply, in
    `deploy/guards/`.
    """
    if isinstance(site, PrivateSite) != bool(site.settings.epsilon):
        raise RefusalError(Code.FAILED, "the site was not set up for the study's protection")
    if not (query.is_answered_at(site) and query.is_well_formed(site)):
        raise RefusalError(Code.BAD_MESSAGE)
    reply = query.compute(site, query.examples(site))
    if isinstance(query, Noised):  # a private `Train` has had noise in every step
        noise = query.noise_at(site)
        source = noise.source(f"{query.name} {query.round_number or 0}")
        reply = noised(reply, noise.budget.noise_std(query.purpose, query.n_sharing_sites), source)
        reply = query.after_noise(site, reply)
    if not query.fits(reply, site.context):
        raise RefusalError(Code.WRONG_LAYOUT)
    if not reply.is_finite():  # in a sum, it would spoil every other site's term
        raise RefusalError(Code.NOT_FINITE)
    return reply
