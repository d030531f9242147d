"""A hospital's pages: its officer's studies, policy and budget, and its engineer's checks."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from starlette.responses import Response

from oncofed.base import formats
from oncofed.base.commands import words_of
from oncofed.base.errors import OncofedError
from oncofed.base.locks import is_held, lock_of
from oncofed.base.settings import Settings
from oncofed.console.forms import Form, as_typed
from oncofed.console.jobs import UPLOAD
from oncofed.console.visit import Page, Visit, address, go_to
from oncofed.deploy.flare import needs_flare
from oncofed.deploy.guards.holdings import holdings_of
from oncofed.deploy.guards.policy import budget_left, stored_policy
from oncofed.deploy.guards.review import Proposals
from oncofed.deploy.offered import AT_A_SITE
from oncofed.deploy.settings import Policy, SiteSettings
from oncofed.deploy.site_logs import ERRORS, MESSAGES, lines_of, time_and_text
from oncofed.privacy.identity import KeyRoster, Keys
from oncofed.privacy.ledger import Ledger
from oncofed.runs.catalogue import SITE_MARK
from oncofed.runs.folder import METRICS, RUNS
from oncofed.study.checking import checked

# The policy is the officer's, and has a page of its own.
_THE_ENGINEERS = AT_A_SITE - Policy.model_fields.keys()
_A_PAGE, _LAST_ERRORS = 100, 40  # lines of the logs


class Joining(Settings):
    folder: str = Field(description="A new folder for this site's keys, ledger and results.")
    images: str = Field(
        title="This site's data",
        description="A folder of class folders, or a table. It never leaves this machine.",
    )
    invitation: str | None = Field(
        None, title="Or the invitation's path", description="If the file is on this machine."
    )


class Decision(Settings):
    by: str = Field(title="Your name", description="It is recorded with the decision.")
    code: str | None = Field(
        None,
        description="Optional. Ask every other site's officer for their code directly, and not "
        "through the coordinator. If all give the same, enter it here. That confirms the roster, "
        "so that the sites share the noise.",
    )


def _page(visit: Visit, template: str, **context: Any) -> Response:
    place = visit.place(SITE_MARK)
    return visit.page(
        template,
        done=visit.job_named("done"),
        name=formats.SITE_IDENTITY.read(place / SITE_MARK)["name"],
        is_running=is_held(lock_of(place, "join")),
        job=visit.jobs.of("join", place),
        **context,
    )


def _budget(place: Path) -> dict[str, Any]:
    ledger, policy = Ledger(place), stored_policy(place)
    try:
        spent, charges = ledger.spent(), [charge for charge in ledger.charges() if charge.epsilon]
    except OncofedError as error:
        return {"damage": str(error)}
    return {"damage": "", "spent": spent, "left": budget_left(policy, spent), "charges": charges}


def studies(visit: Visit) -> Response:
    try:
        place = visit.place(SITE_MARK)
    except OncofedError:
        if not (job := visit.jobs.of("join", visit.workspace.inside(visit["at"]))):
            raise
        return visit.page("joining.html", live=job.state == "running", job=job)
    newest_first = dict(reversed(Proposals(place).all().items()))
    return _page(
        visit,
        "site.html",
        live=True,
        studies=newest_first,
        results={name: _results_of(place, name) for name in newest_first},
        budget=_budget(place),
    )


def _results_of(place: Path, study: str) -> Path | None:
    """Returns the folder of a study's results. With several outcomes, it is the first one's."""
    folders = (place / RUNS / name for name in (study, f"{study}-1"))
    return next((folder for folder in folders if (folder / METRICS).exists()), None)


def study(visit: Visit, form: Form | None = None) -> Response:
    place = visit.place(SITE_MARK)
    proposal = Proposals(place).known(visit["study"])
    roster = KeyRoster(proposal.roster)
    return _page(
        visit,
        "review.html",
        proposal=proposal,
        roster=roster,
        is_confirmed=bool(roster.keys) and Keys(place).confirmed.includes(roster),
        budget=_budget(place),
        form=form or Form(Settings, (), Decision),
    )


def decide(visit: Visit) -> Response:
    place, form = visit.place(SITE_MARK), Form(Settings, (), Decision, visit.sent)
    try:
        chosen = form.checked_arguments()
        if visit["action"] not in ("approve", "decline"):
            raise OncofedError("Choose Approve or Decline.")
        flags = {visit["action"]: visit["study"], "by": chosen.by}
        flags |= {"code": chosen.code} if chosen.code and "approve" in flags else {}
        job = visit.run(place, words_of("federation review", visit.workspace.shown(place), **flags))
    except OncofedError as error:
        return study(visit, form.with_error(error, "code" if visit["code"] else ""))
    return go_to("/site", at=visit["at"], done=job.id)


def policy(visit: Visit, form: Form | None = None) -> Response:
    stored = stored_policy(visit.place(SITE_MARK))
    typed = as_typed(stored.model_dump(exclude_defaults=True))
    form = form or Form(Policy, Policy.model_fields, typed=typed)
    return _page(visit, "policy.html", form=form, shown=visit["shown"] or stored.model_dump_json())


def set_policy(visit: Visit) -> Response:
    """Stores only what the officer changed, so that an old page undoes no later change."""
    place, form = visit.place(SITE_MARK), Form(Policy, Policy.model_fields, typed=visit.sent)
    try:
        wanted, shown = checked(Policy, form.settings), _policy_shown(visit)
        changes = {name: value for name, value in wanted if value != getattr(shown, name)}
        flags = {name: "none" if value is None else value for name, value in changes.items()}
        job = visit.run(place, words_of("federation policy", visit.workspace.shown(place), **flags))
    except OncofedError as error:
        return policy(visit, form.with_error(error))
    return go_to("/site/policy", at=visit["at"], done=job.id)


def _policy_shown(visit: Visit) -> Policy:
    try:
        return Policy.model_validate_json(visit["shown"])
    except ValidationError:
        raise OncofedError("This page is out of date. Open the policy again.") from None


def sent(visit: Visit) -> Response:
    place = visit.place(SITE_MARK)
    page = visit.paged(lines_of(place / MESSAGES)[::-1], _A_PAGE)
    messages = list(map(time_and_text, page.items))
    context = {"page": page, "messages": messages, "meanings": _meanings(messages)}
    return _page(visit, "sent.html", live=True, budget=_budget(place), **context)


def _meanings(messages: list[tuple[str, str]]) -> dict[str, str]:
    """Says what the replies hold, for each query that these messages name."""
    from oncofed.federation.queries import QUERIES  # which imports torch

    words = {word for _, text in messages for word in text.partition(":")[0].split()}
    return {query.__name__: query.notice.meaning for query in QUERIES if query.__name__ in words}


def health(visit: Visit) -> Response:
    place = visit.place(SITE_MARK)
    return _page(
        visit,
        "health.html",
        live=True,
        holdings=holdings_of(place),
        check=visit.jobs.of("check", place),
        last_message=next(map(time_and_text, lines_of(place / MESSAGES)[-1:]), None),
        errors=lines_of(place / ERRORS)[-_LAST_ERRORS:],
    )


def join_form(visit: Visit) -> Response:
    needs_flare()
    first: dict[str, list[str]] = {"folder": [visit.workspace.free_name("site")]}
    if "at" in visit.query:
        holdings, job = holdings_of(visit.place()), visit.jobs.of("join", visit.place())
        if holdings and holdings.data:  # so that a service's settings are not lost
            first = as_typed(holdings.settings | {"images": visit.workspace.shown(holdings.data)})
        first = (job.order.typed if job else first) | {"folder": [visit["at"]], "invitation": []}
    return _join_page(visit, visit.with_retry(_joining(first)))


def _joining(typed: Any) -> Form:
    return Form(SiteSettings, _THE_ENGINEERS, Joining, typed)


def _join_page(visit: Visit, form: Form) -> Response:
    found = visit.workspace.data_in(visit.workspace.root)[:100]
    kits = visit.workspace.typed("".join(form["folder"].values)) / "flare" / "kit"
    return visit.page(
        "join.html",
        form=form,
        suggestions=list(map(visit.workspace.shown, found)),
        is_a_member=os.path.isdir(kits),  # noqa: PTH112  (false, and no error, for any bad name)
    )


def join(visit: Visit) -> Response:
    """Starts `join` or `check`. An uploaded invitation is kept, so that no refusal loses it."""
    typed = dict(visit.sent)
    if content := visit.uploads.get("upload"):
        with tempfile.NamedTemporaryFile(
            suffix=UPLOAD, dir=visit.jobs.folder, delete=False
        ) as file:
            file.write(content)
        typed["invitation"] = [file.name]
    form, command = _joining(typed), "check" if visit["action"] == "check" else "join"

    def of_field(name: str, read: Callable[[str], Path]) -> Path:
        nonlocal form
        form = replace(form, blamed=name)
        return read(getattr(form.checked_arguments(), name))

    try:
        checked(SiteSettings, form.settings)
        data = of_field("images", visit.workspace.existing)
        place, flags = of_field("folder", visit.workspace.inside), form.settings
        if form.checked_arguments().invitation:
            flags["invitation"] = visit.workspace.shown(
                of_field("invitation", visit.workspace.existing)
            )
        elif not (place / SITE_MARK).exists():
            raise OncofedError("A new site needs its --invitation from the coordinator. Add it.")
        form = replace(form, blamed="")
        shown = map(visit.workspace.shown, (place, data))
        words = words_of(f"federation {command}", *shown, **flags)
        visit.start(command, place, words, typed=typed, form=address("/site/join"))
    except OncofedError as error:
        return _join_page(visit, form.with_error(error))
    return go_to("/site/health" if command == "check" else "/site", at=visit.workspace.shown(place))


PAGES: dict[str, Page] = {
    "/site": studies,
    "/site/study": study,
    "/site/policy": policy,
    "/site/sent": sent,
    "/site/health": health,
    "/site/join": join_form,
}
ACTIONS: dict[str, Page] = {"/site/study": decide, "/site/policy": set_policy, "/site/join": join}
