"""`oncofed federation`: the coordinator's commands, and a site's."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.cli import federation_studies, site_policy
from oncofed.cli.arguments import DATA, Config, Json, Out
from oncofed.cli.federation_studies import Federation, coordinator_folder
from oncofed.cli.flags import command_with
from oncofed.cli.repeats import App
from oncofed.cli.site_policy import SiteFolder
from oncofed.cli.terminal import run_and_show
from oncofed.deploy.flare import needs_flare
from oncofed.deploy.guards.policy import with_stored_policy
from oncofed.deploy.offered import AT_A_SITE, REAL_DEFAULTS
from oncofed.deploy.settings import SiteSettings
from oncofed.study.checking import checked
from oncofed.study.given import given_settings
from oncofed.study.schema import Study

app = App(no_args_is_help=True)
OneData = Annotated[Path, typer.Argument(metavar="DATA", help="This site's images.")]
Approval = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The coordinator's approval; needed once.")
]
InvitationFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The coordinator's invitation; needed once.")
]
_COMMON_AT_A_SITE = (
    "classes positive patient_column boxes epsilon_cap allow_exact allow_method allow_column device"
)
_COORDINATOR, _SITE = "For the coordinator", "For a site"


@app.callback(
    epilog="Example: oncofed federation rehearse hospital-a hospital-b --out runs/rehearsal"
)
def _federation() -> None:
    """Train across real machines, with no image leaving its site."""


@command_with(
    app,
    Study,
    common="classes positive model exact epsilon folds baselines test_only method rounds",
    defaults=REAL_DEFAULTS | {"min_class_images": "5"},
    epilog="Example: oncofed federation rehearse hospital-a hospital-b --out runs/rehearsal",
)
def rehearse(
    out: Out,
    data: Annotated[list[Path] | None, DATA] = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Run a whole federation on this machine, with real certificates and processes."""
    needs_flare()
    from oncofed.deploy.flare.rehearse import rehearse as run
    from oncofed.report import draw_report
    from oncofed.runs.folder import RunFolder
    from oncofed.tracking import tracked

    given = given_settings(config, {"data": data or None, **settings}, for_real_sites=True)
    folder = RunFolder(absolute(out))
    work = partial(run, given, folder, draw_report)
    run_and_show(lambda: tracked(work, given, folder).stored(), out, as_json)


@app.command(
    rich_help_panel=_COORDINATOR,
    epilog="Example: oncofed federation create fed --host fed.example.org",
)
def create(
    folder: Federation,
    host: Annotated[
        str, typer.Option(metavar="NAME", help="The name by which sites reach this machine.")
    ],
    port: Annotated[
        int, typer.Option(metavar="N", min=1, max=65535, help="The one port to open.")
    ] = 8002,
) -> None:
    """Make a federation, with its certificate authority."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare import identities

    identities.create(home, host, port)
    print(
        f"Made {folder}. Back it up, and keep it private.\nNext: oncofed federation serve {folder}"
    )


@app.command(rich_help_panel=_COORDINATOR, epilog="Example: oncofed federation invite fed north")
def invite(
    folder: Federation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The site's name in reports.")],
    days: Annotated[
        float, typer.Option(metavar="N", min=0, max=90, help="For how many days it holds.")
    ] = 7,
) -> None:
    """Write an invitation, with which one site can join once."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare import invitations

    path, expires = invitations.invite(home, name, days)
    print(f"Send {name} the file {path}")
    print(f"Keep it as secret as a password. It works once, until {expires:%Y-%m-%d %H:%M} UTC.")
    print("Keep `serve` running. The site then runs:")
    print(f"  oncofed federation join SITE DATA --invitation {path.name}")


@app.command(
    rich_help_panel=_COORDINATOR, epilog="Example: oncofed federation approve fed north.request"
)
def approve(
    folder: Federation,
    request: Annotated[Path, typer.Argument(metavar="REQUEST", help="The file that a site sent.")],
) -> None:
    """Approve a site's request. Its code shows whether it really came from that site."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare import identities

    name, approval = identities.approve(home, absolute(request))
    print(f"Approved {name}, whose request has the code {identities.code_of(absolute(request))}.")
    print(f"If the site tells you the same code, send it {approval}")
    print(f"If it tells you another, shut that name out: oncofed federation remove FOLDER {name}")
    fingerprint = identities.fingerprint(identities.kit_in(home.flare / "server"))
    print(f"Its check must show the fingerprint {fingerprint}.")


@app.command(rich_help_panel=_COORDINATOR, epilog="Example: oncofed federation remove fed north")
def remove(
    folder: Federation, name: Annotated[str, typer.Argument(metavar="NAME", help="The site.")]
) -> None:
    """Remove a site for good."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare.withdrawal import withdraw
    from oncofed.report import draw_report

    studies = withdraw(home, name, draw_report)
    print(f"Removed {name}. It gets no further message.")
    if studies:
        print("These studies' models still hold its data, as their reports now say:")
        print(*(f"  {study.name}, in {study.folder}" for study in studies), sep="\n")
        print(f"Without it: oncofed federation train {folder} --config RUN/study.toml --out NEW")
        print("All of today's members then train, but for any that you name in --test-only.")


@app.command(rich_help_panel=_COORDINATOR, epilog="Example: oncofed federation renew fed")
def renew(folder: Federation) -> None:
    """Renew the server's certificates. Stop the server first."""
    home = coordinator_folder(folder)
    from oncofed.deploy.flare import identities

    if home.status():
        raise OncofedError(
            f"The server of {folder} is running. Stop it, renew, and start it again."
        )
    end, has_new_root = identities.renew(home)
    print(f"The server's certificate now holds until {end:%Y-%m-%d}.")
    if has_new_root:
        fingerprint = identities.fingerprint(identities.kit_in(home.flare / "server"))
        print(
            "The root's was renewed too. Before the old one ends, approve each site's request "
            f"again. Its check must then show the fingerprint {fingerprint}."
        )
    print(f"Next: oncofed federation serve {folder}")


@app.command(rich_help_panel=_COORDINATOR, epilog="Example: oncofed federation serve fed")
def serve(folder: Federation) -> None:
    """Run the server that sites connect to, until it is stopped."""
    home = coordinator_folder(folder)
    from oncofed.base.process import ending_promptly
    from oncofed.deploy.flare.serve import serve as run

    with ending_promptly():  # FLARE's client waits for good on the server that has been stopped
        run(home)


federation_studies.add_commands(app, panel=_COORDINATOR)


@app.command(rich_help_panel=_SITE, epilog="Example: oncofed federation request site --name north")
def request(
    folder: SiteFolder,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The site's name in reports.")
    ],
) -> None:
    """Make this site's private key, and a request to send to the coordinator."""
    needs_flare()
    from oncofed.deploy.flare import identities

    request_file = identities.request(absolute(folder), name)
    print(f"Send the coordinator {request_file}. It holds no secret.")
    print(f"Tell them its code by another channel: {identities.code_of(request_file)}")
    print(f"Next: oncofed federation check {folder} DATA --approval {name}.approval")


def _site_settings_and_kit(
    folder: Path,
    approval: Path | None,
    invitation: Path | None,
    config: Path | None,
    flags: dict[str, Any],
) -> tuple[SiteSettings, Path]:
    needs_flare()
    from oncofed.deploy.flare import identities

    given = given_settings(config, flags)
    settings = checked(SiteSettings, given.values, given.files)
    if invitation and approval:
        raise OncofedError("--invitation and --approval are two ways to join. Give one.")
    if invitation:
        from oncofed.deploy.flare import invitations

        approval = invitations.accept(absolute(folder), absolute(invitation))
    kit = identities.accept(absolute(folder), approval)
    return settings, kit


@command_with(
    app,
    SiteSettings,
    only=AT_A_SITE,
    common=_COMMON_AT_A_SITE,
    rich_help_panel=_SITE,
    epilog="Example: oncofed federation check site images --approval north.approval",
)
def check(
    folder: SiteFolder,
    data: OneData,
    invitation: InvitationFile = None,
    approval: Approval = None,
    config: Config = None,
    **settings: Any,
) -> None:
    """Check this site's data, clock, version and connection. Nothing of the data is sent."""
    site_settings, kit = _site_settings_and_kit(folder, approval, invitation, config, settings)
    from oncofed.deploy.flare.checks import check as run

    site_settings = with_stored_policy(absolute(folder), site_settings)
    for line in run(absolute(folder), absolute(data), site_settings, kit):
        print(line, flush=True)
    print(f"Next: oncofed federation join {folder} {data}")
    print("Flags: add those that you gave here, except --invitation or --approval.")


@command_with(
    app,
    SiteSettings,
    only=AT_A_SITE,
    common=_COMMON_AT_A_SITE,
    rich_help_panel=_SITE,
    epilog="Example: oncofed federation join site images --invitation north.invitation",
)
def join(
    folder: SiteFolder,
    data: OneData,
    invitation: InvitationFile = None,
    approval: Approval = None,
    config: Config = None,
    **settings: Any,
) -> None:
    """Take part in the federation's studies with one DATA, until it is stopped."""
    site_settings, kit = _site_settings_and_kit(folder, approval, invitation, config, settings)
    from oncofed.deploy.flare.join import join as run
    from oncofed.report import draw_report

    run(absolute(folder), absolute(data), site_settings, kit, draw_report)


site_policy.add_commands(app, panel=_SITE)
