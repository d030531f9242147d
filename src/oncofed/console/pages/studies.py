"""A coordinator writes a study, sees what it asks of each site, and proposes it."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field
from starlette.responses import Response

from oncofed.base.commands import words_of
from oncofed.base.errors import OncofedError
from oncofed.base.locks import is_held, lock_of
from oncofed.base.progress import hushed
from oncofed.base.settings import Names
from oncofed.console.forms import Form
from oncofed.console.pages.federation import home_of
from oncofed.console.pages.runs import NewRun, check_is_free
from oncofed.console.visit import Page, Visit, address, go_to
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.offered import OF_AN_INSPECTION, OF_TRAINING, REAL_DEFAULTS
from oncofed.deploy.real_study import study_for_sites, without_local_settings
from oncofed.study.given import given_settings
from oncofed.study.schema import Study


class RealRun(NewRun):
    without: Names = Field((), title="Leave these sites out", description="They are not asked.")


@dataclass(frozen=True)
class Cost:
    """What a study would ask of its sites, as their officers will read it."""

    study: Study
    terms: dict[str, str]
    parts_sent: list[str]
    earlier: dict[str, float]  # by site, the ε that earlier studies asked for


def write(visit: Visit) -> Response:
    first = {"out": [visit.workspace.free_name("runs/study")]}
    return _page(visit, visit.with_retry(_form(visit, first)))


def act(visit: Visit) -> Response:
    home, form = home_of(visit), _form(visit, visit.sent)
    if visit["preview"] or visit["action"] not in ("train", "inspect"):
        return _page(visit, form)
    origin = address("/federation/study", at=visit["at"])
    try:
        _cost(home, form)
        if is_held(lock_of(home.path, "train")):
            raise OncofedError("Another study is under way. Wait for it to end, or stop it.")
        if visit["action"] == "inspect":
            asked = {name: v for name, v in form.settings.items() if name in OF_AN_INSPECTION}
            words = _words(visit, "inspect", asked | {"without": form.checked_arguments().without})
            visit.start("agreement", home.path, words, form=origin)
            return go_to("/federation", at=visit["at"])
        out = check_is_free(visit, form)
        visit.start("run", out, _training(visit, form), form=origin)
    except OncofedError as error:
        return _page(visit, form.with_error(error))
    return go_to("/run", at=visit.workspace.shown(out))


def _page(visit: Visit, form: Form) -> Response:
    cost, words, objection = None, None, None
    try:
        cost, words = _cost(home_of(visit), form), _training(visit, form)
    except OncofedError as error:
        objection = form.with_error(error)
    return visit.page("study.html", form=form, cost=cost, words=words, objection=objection)


def _form(visit: Visit, typed: Any) -> Form:
    form, members = Form(Study, OF_TRAINING, RealRun, typed), home_of(visit).members
    options = dict.fromkeys(("without", "test_only"), members)
    return replace(form, defaults=REAL_DEFAULTS | {"crop_breast": "false"}, options=options)


def _cost(home: CoordinatorFolder, form: Form) -> Cost:
    from oncofed.deploy.flare.register import Register
    from oncofed.deploy.flare.status import epsilon_asked_of
    from oncofed.deploy.guards.description import parts_sent, terms_of  # which import torch

    given = given_settings(None, form.settings, for_real_sites=True)
    sites = [site for site in home.members if site not in form.checked_arguments().without]
    if not (trainers := [s for s in sites if s not in form.settings.get("test_only", ())]):
        raise OncofedError("No site would train. Invite some, and wait until they have joined.")
    with hushed():
        study = without_local_settings(study_for_sites(given, len(trainers)))
    earlier = epsilon_asked_of(sites, Register(home).studies())
    terms = terms_of(study, len(trainers))
    return Cost(study, terms, parts_sent(study, None), earlier)


def _training(visit: Visit, form: Form) -> list[str]:
    chosen = form.checked_arguments()
    return _words(visit, "train", form.settings | {"without": chosen.without, "out": chosen.out})


def _words(visit: Visit, command: str, settings: dict[str, Any]) -> list[str]:
    return words_of(f"federation {command}", visit.workspace.shown(visit.place()), **settings)


PAGES: dict[str, Page] = {"/federation/study": write}
ACTIONS: dict[str, Page] = {"/federation/study": act}
