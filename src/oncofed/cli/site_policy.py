"""A site's commands for its key, its roster, the studies that it holds, and its ledger.

They work on the site's folder alone, and so under FLARE and Flower alike.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.base.wording import counted
from oncofed.cli.arguments import say
from oncofed.deploy.guards.policy import last_policy
from oncofed.deploy.guards.review import HeldStudies
from oncofed.deploy.settings import check_name

Site = Annotated[
    Path, typer.Argument(metavar="SITE", help="The site's folder, which holds its key.")
]


def add_commands(app: typer.Typer, panel: str) -> None:
    examples: dict[Callable[..., None], str] = {
        key: "",
        trust: " roster.txt",
        review: "",
        ledger: "",
    }
    for command, rest in examples.items():
        epilog = f"Example: oncofed federation {command.__name__} site{rest}"
        app.command(rich_help_panel=panel, epilog=epilog)(command)


def key(
    folder: Site,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The site's name, under Flower.")
    ] = None,
) -> None:
    """Print this site's line of the roster for secure aggregation. It holds no secret."""
    from oncofed.privacy.identity import Keys, line_of

    if (record := absolute(folder) / "site.json").is_file():
        own = formats.SITE_IDENTITY.read(record)["name"]
        if name not in (None, own):
            raise OncofedError(f'{folder} is the folder of "{own}". Leave --name out.')
        name = own
    elif name is None or absolute(folder).is_file():
        raise OncofedError(
            f"{folder} is not a site's folder. Check the path, or make one with `oncofed "
            "federation request`. Under Flower, add --name with the node's name."
        )
    print(line_of(check_name(name), Keys(absolute(folder)).public_key))


def trust(
    folder: Site,
    roster: Annotated[Path, typer.Argument(metavar="ROSTER", help="Every site's line, in a file.")],
) -> None:
    """Pin the roster of the sites that this one may be summed with."""
    from oncofed.privacy.identity import Keys

    pinned = Keys(_existing(folder)).pin(absolute(roster))
    print(f"Pinned {counted(len(pinned.keys), 'site')}: {', '.join(sorted(pinned.keys))}.")
    print(f"Fingerprint: {pinned.fingerprint}")
    print("Compare it with each of those sites directly, and not through the coordinator.")


def review(
    folder: Site,
    approve: Annotated[str | None, typer.Option(metavar="STUDY", help="Take part in it.")] = None,
    decline: Annotated[
        str | None, typer.Option(metavar="STUDY", help="Refuse it, even if it has begun.")
    ] = None,
) -> None:
    """Show what each held study would send; or approve or decline one."""
    held = HeldStudies(_existing(folder))
    if approve and approve == decline:
        raise OncofedError(f"{approve} cannot be both approved and declined. Give one flag.")
    if approve:
        held.decide(approve, "approved")
        print(f"Approved {approve}. Tell the coordinator to run its command again.")
    if decline:
        held.decide(decline, "declined")
        print(f"Declined {decline}.")
    if approve or decline:
        return
    studies = held.all()
    for run, (verdict, description) in studies.items():
        print(f"{run}: {verdict}")
        if verdict != "declined":
            say(textwrap.indent(description, "  "))
        if verdict == "waiting":
            print(f"  To take part: oncofed federation review {folder} --approve {run}")
    if any(verdict == "waiting" for verdict, _ in studies.values()):
        from oncofed.privacy.ledger import Ledger

        spent = Ledger(absolute(folder)).spent()
        say("A study's ε and δ add to those spent so far: ε = {:g}, δ = {:g}.".format(*spent))
    if not studies:
        is_holding = last_policy(absolute(folder)).hold_studies
        print("No study has come yet." if is_holding else "None is held: join with --hold-studies.")


def ledger(folder: Site) -> None:
    """Show the ε and δ that this site's studies have spent."""
    from oncofed.privacy.ledger import Ledger

    own = Ledger(_existing(folder))
    for charge in own.charges():
        say(f"{charge.time}  {charge.run}  ε = {charge.epsilon:g}, δ = {charge.delta:g}")
    say("Spent in all: ε = {:g}, δ = {:g}.".format(*own.spent()))
    if cap := (policy := last_policy(absolute(folder))).epsilon_cap:
        left = (
            max(0, most - spent)
            for most, spent in zip((cap, policy.delta_cap), own.spent(), strict=True)
        )
        say("Left, under the caps that it last joined with: ε = {:g}, δ = {:g}.".format(*left))
    say("Studies without --epsilon are not counted, and nothing bounds what they disclosed.")


def _existing(folder: Path) -> Path:
    if not any(
        (absolute(folder) / name).exists() for name in ("site.json", "keys", "messages.log")
    ):
        raise OncofedError(f"{folder} is not a site's folder. Check the path.")
    return absolute(folder)
