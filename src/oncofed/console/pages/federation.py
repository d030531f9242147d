"""A coordinator makes a federation, runs its server, and invites and follows its sites."""

import socket
from pathlib import Path

from pydantic import Field
from starlette.responses import FileResponse, Response

from oncofed.base.commands import words_of
from oncofed.base.errors import OncofedError
from oncofed.base.settings import Settings
from oncofed.console.forms import Form
from oncofed.console.visit import Page, Visit, go_to
from oncofed.console.workspace import NotHereError
from oncofed.deploy.flare import needs_flare
from oncofed.deploy.flare.home import CoordinatorFolder
from oncofed.deploy.inspection_record import latest_inspection
from oncofed.deploy.settings import check_name
from oncofed.runs.catalogue import FEDERATION_MARK


class NewFederation(Settings):
    host: str = Field(
        description="The name or address by which the hospitals reach this machine. To try a "
        "federation on this machine alone, give 127.0.0.1."
    )
    port: int = Field(8002, ge=1, le=65535, description="The one port to open to the hospitals.")
    folder: str = Field(description="A new folder for its keys. Keep it private, and back it up.")


class Invitation(Settings):
    name: str = Field(
        title="Name of the site", description="As reports will show it, such as north-hospital."
    )


def home_of(visit: Visit) -> CoordinatorFolder:
    place = visit.place(FEDERATION_MARK)
    needs_flare()
    return CoordinatorFolder(place)


def new(visit: Visit) -> Response:
    needs_flare()
    first = {"folder": [visit.workspace.free_name("federation")]}
    form = Form(Settings, (), NewFederation, first, {"host": f"such as {socket.gethostname()}"})
    return visit.page("new-federation.html", form=form)


def create(visit: Visit) -> Response:
    form = Form(Settings, (), NewFederation, visit.sent, blamed="folder")
    try:
        chosen = form.checked_arguments()
        place = visit.workspace.inside(chosen.folder)
        words = words_of("federation create", chosen.folder, host=chosen.host, port=chosen.port)
        job = visit.run(place, words)
    except OncofedError as error:
        return visit.page("new-federation.html", form=form.with_error(error))
    _serve(visit, place)
    return go_to("/federation", at=chosen.folder, done=job.id)


def show(visit: Visit, form: Form | None = None) -> Response:
    home = home_of(visit)
    from oncofed.deploy.flare.status import status_of  # which needs FLARE

    return visit.page(
        "federation.html",
        live=True,
        done=visit.job_named("done"),
        status=status_of(home),
        server=visit.jobs.of("serve", home.path),
        check=visit.jobs.of("agreement", home.path),
        inspection=latest_inspection(home.path),
        form=form or Form(Settings, (), Invitation),
    )


def serve(visit: Visit) -> Response:
    _serve(visit, home_of(visit).path)
    return go_to("/federation", at=visit["at"])


def _serve(visit: Visit, place: Path) -> None:
    visit.start("serve", place, words_of("federation serve", visit.workspace.shown(place)))


def invite(visit: Visit) -> Response:
    home, form = home_of(visit), Form(Settings, (), Invitation, visit.sent, blamed="name")
    try:
        name = check_name(form.checked_arguments().name)
        job = visit.run(home.path, words_of("federation invite", _shown(visit, home), name))
    except OncofedError as error:
        return show(visit, form.with_error(error))
    return go_to("/federation", at=visit["at"], done=job.id)


def invitation(visit: Visit) -> Response:
    path = home_of(visit).path / "invitations" / f"{check_name(visit['name'])}.invitation"
    if not path.is_file():
        raise NotHereError("That invitation has been used. Its site is a member now.")
    return FileResponse(path, filename=path.name, media_type="application/octet-stream")


def confirm_removal(visit: Visit) -> Response:
    (home := home_of(visit)).check_known(visit["name"])
    words = words_of("federation remove", _shown(visit, home), visit["name"])
    return visit.page("remove-site.html", words=words)


def remove(visit: Visit) -> Response:
    home = home_of(visit)
    job = visit.run(home.path, words_of("federation remove", _shown(visit, home), visit["name"]))
    return go_to("/federation", at=visit["at"], done=job.id)


def _shown(visit: Visit, home: CoordinatorFolder) -> str:
    return visit.workspace.shown(home.path)


PAGES: dict[str, Page] = {
    "/federation": show,
    "/federation/new": new,
    "/federation/invitation": invitation,
    "/federation/remove": confirm_removal,
}
ACTIONS: dict[str, Page] = {
    "/federation": invite,
    "/federation/new": create,
    "/federation/serve": serve,
    "/federation/remove": remove,
}
