"""Gives every member of a study its joint results, and gives them again whenever they change."""

import hashlib
import json

from oncofed.base import formats
from oncofed.base.events import log
from oncofed.base.tensors import Tensors
from oncofed.base.wording import listed
from oncofed.deploy.enrolment import stored_header
from oncofed.deploy.remote import Link, Remote
from oncofed.federation import queries
from oncofed.report.run.external import evaluations_in
from oncofed.report.sharing import shareable
from oncofed.runs import folder as files
from oncofed.runs.folder import RunFolder
from oncofed.runs.results import read_trained

_SHARED = f"{files.CHECKPOINT}/shared.json"


def share_results(run: RunFolder, link: Link) -> None:
    """Sends the results to the sites that trained or tested the model, and do not have them yet."""
    results = read_trained(run / files.METRICS)
    if not results.is_from_sums:
        return
    # A member has no model file beside these, and so nothing for a digest to be of.
    unplaced = {"folder": "", "model_digest": None}
    external = [e.model_copy(update=unplaced).stored() for e in evaluations_in(run).of_the_model]
    query = queries.ShareResults(shareable(results).stored(), external)
    digest = hashlib.sha256(json.dumps(vars(query), sort_keys=True).encode()).hexdigest()
    shared = formats.SHARED.read(run / _SHARED)["sites"] if (run / _SHARED).exists() else {}
    studies = [run, *map(RunFolder, sorted((run / files.EVALUATIONS).glob("*")))]
    lacking = []
    for header in filter(None, (stored_header(s) for s in studies if (s / files.METRICS).exists())):
        if due := [s for s in header.sites if shared.get(s) != digest and s in link.members]:
            replies = Remote.without_model(link, header).ask(query, due, needed=0)
            reached = [site for site, reply in replies if isinstance(reply, Tensors)]
            shared |= dict.fromkeys(reached, digest)
            formats.SHARED.write(run / _SHARED, {"sites": shared})
            lacking += [site for site in due if site not in reached]
    if lacking:
        log.warning(f"{listed(lacking)} will lack the joint report until you run this again.")
