"""A site's commands for its key, its roster, its policy, its studies and its ledger.

They work on the site's folder alone, and so under FLARE and Flower alike.
"""

import getpass
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.base.progress import say
from oncofed.base.wording import counted, listed
from oncofed.cli.flags import command_with
from oncofed.deploy.guards.policy import (
    as_typed,
    budget_left,
    store_policy,
    stored_policy,
    with_stored_policy,
)
from oncofed.deploy.guards.review import Proposal, Proposals
from oncofed.deploy.settings import Policy, check_name
from oncofed.study.checking import checked

SiteFolder = Annotated[
    Path, typer.Argument(metavar="SITE", help="The site's folder, which holds its key.")
]
_WRAPPER = textwrap.TextWrapper(
    100,
    initial_indent="  ",
    subsequent_indent=" " * 6,
    break_long_words=False,
    break_on_hyphens=False,
)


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
    epilog = "Example: oncofed federation policy site --epsilon-cap 6"
    command_with(app, Policy, rich_help_panel=panel, epilog=epilog)(policy)


def key(
    folder: SiteFolder,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The site's name, under Flower.")
    ] = None,
) -> None:
    """Print this site's public key, as a line for a roster file. It holds no secret."""
    from oncofed.privacy.identity import Keys, line_of

    if (record := absolute(folder) / "site.json").is_file():
        stored_name = formats.SITE_IDENTITY.read(record)["name"]
        if name not in (None, stored_name):
            raise OncofedError(f'{folder} is the folder of "{stored_name}". Leave --name out.')
        name = stored_name
    elif name is None or absolute(folder).is_file():
        raise OncofedError(
            f"{folder} is not a site's folder. Check the path, or make one with `oncofed "
            "federation request`. Under Flower, add --name with the node's name."
        )
    print(line_of(check_name(name), Keys(absolute(folder)).public_key))


def trust(
    folder: SiteFolder,
    roster: Annotated[
        Path | None, typer.Argument(metavar="[ROSTER]", help="A file of every site's key.")
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="A study's code, as the other sites tell it you."),
    ] = None,
    forget: Annotated[
        str | None, typer.Option(metavar="NAME", help="Unpin the key of a site that has a new one.")
    ] = None,
) -> None:
    """Confirm the roster of the sites that this one may share its noise with."""
    from oncofed.privacy.identity import KeyRoster, Keys

    keys = Keys(_existing(folder))
    if sum(value is not None for value in (roster, fingerprint, forget)) != 1:
        raise OncofedError("Give one of --fingerprint CODE, a ROSTER file and --forget NAME.")
    if forget is not None:
        keys.forget(forget)
        say(f"Forgot the key of {forget}. The next study brings its new one, unconfirmed.")
        return
    if roster:
        chosen = KeyRoster.read(absolute(roster))
    else:
        by_code = {
            _digits(code): KeyRoster(study.roster)
            for study in Proposals(absolute(folder)).all().values()
            for code in (study.code, KeyRoster(study.roster).fingerprint)
            if study.roster
        }
        if _digits(str(fingerprint)) not in by_code:
            raise OncofedError(
                f"No study at {folder} has a roster with that code. Check it against "
                f"`oncofed federation review {folder}`. If another site's really differs, the "
                "coordinator has given you different keys: decline the study."
            )
        chosen = by_code[_digits(str(fingerprint))]
    keys.confirm(chosen)
    print(f"Confirmed {counted(len(chosen.keys), 'site')}: {', '.join(sorted(chosen.keys))}.")
    print(f"Fingerprint: {chosen.fingerprint}")
    print("In a study among them, this site now adds only its share of the noise.")
    if roster:
        print("Compare it with each of those sites directly, and not through the coordinator.")


def _digits(fingerprint: str) -> str:
    return re.sub(r"[\W_]", "", fingerprint).lower()


def review(
    folder: SiteFolder,
    approve: Annotated[str | None, typer.Option(metavar="STUDY", help="Take part in it.")] = None,
    decline: Annotated[
        str | None, typer.Option(metavar="STUDY", help="Refuse it, even if it has begun.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who decides, for the record. Default: your login name."),
    ] = None,
    code: Annotated[
        str | None,
        typer.Option(
            "--code",
            metavar="CODE",
            help="With --approve: the study's code, as the other sites tell it you. If it is this "
            "site's too, their keys are confirmed.",
        ),
    ] = None,
) -> None:
    """Show what each study would send; or approve or decline one."""
    proposals = Proposals(_existing(folder))
    if approve and approve == decline:
        raise OncofedError(f"{approve} cannot be both approved and declined. Give one flag.")
    if code is not None:
        _confirm(folder, proposals.known(approve) if approve else None, code)
    if approve:
        proposals.decide(approve, "approved", by or getpass.getuser())
        print(f"Approved {approve}. It goes on once every site has approved it.")
    if decline:
        proposals.decide(decline, "declined", by or getpass.getuser())
        print(f"Declined {decline}.")
    if approve or decline:
        return
    studies = proposals.all()
    is_any_waiting = any(proposal.verdict == "waiting" for proposal in studies.values())
    in_full = "waiting" if is_any_waiting else "approved"
    for name, proposal in sorted(studies.items(), key=lambda pair: pair[1].verdict == "waiting"):
        _show(folder, name, proposal, in_full=proposal.verdict == in_full)
    if is_any_waiting:
        from oncofed.privacy.ledger import Ledger

        spent = Ledger(absolute(folder)).spent()
        so_far = "So far this site has spent ε = {:g} and δ = {:g}.".format(*spent)
        say(f"{so_far} Each study that you approve adds its own to that.")
        if left := budget_left(stored_policy(absolute(folder)), spent):
            say("Its caps leave ε = {:g} and δ = {:g}. It refuses a study past them.".format(*left))
        else:
            say("A total ε of 5 or more promises little. `policy --epsilon-cap` sets a limit.")
    if not studies:
        print("No study has come yet.")


def _confirm(folder: Path, proposal: Proposal | None, code: str) -> None:
    from oncofed.privacy.identity import KeyRoster, Keys

    if not proposal:
        raise OncofedError("--code goes with --approve STUDY. Give both.")
    if _digits(code) != _digits(proposal.code):
        raise OncofedError(
            f"That code is not this site's, {proposal.code}, so nothing was approved. If it is "
            "typed rightly, the other site holds another study or other keys: decline this one."
        )
    keys, roster = Keys(absolute(folder)), KeyRoster(proposal.roster)
    if roster.keys and not keys.confirmed.includes(roster):
        keys.confirm(roster)
        print(f"Confirmed the keys of {', '.join(sorted(roster.keys))}.")


def _show(folder: Path, name: str, proposal: Proposal, *, in_full: bool) -> None:
    print(f"{name}: {proposal.verdict}")
    lines = [f"{d.verdict.title()} by {d.by}, at {d.time}." for d in proposal.decisions]
    if in_full:
        lines += [
            *proposal.description.splitlines(),
            f"Code: {proposal.code}",
            *_roster_lines(folder, name, proposal),
        ]
    for line in lines:
        say(_WRAPPER.fill(line))
    if proposal.verdict == "waiting":
        say(f"  To take part: oncofed federation review {folder} --approve {name}")
    print()


def _roster_lines(folder: Path, name: str, proposal: Proposal) -> list[str]:
    from oncofed.privacy.identity import KeyRoster, Keys

    if not proposal.roster:
        return []
    keys = Keys(absolute(folder))
    roster = KeyRoster(proposal.roster)
    lines = [f"Fingerprint of the roster: {roster.fingerprint}"]
    if keys.confirmed.includes(roster):
        return [*lines, "You have confirmed the keys of these sites."]
    return [
        *lines,
        "You have not confirmed these sites' keys, so this site adds all of any noise itself. To "
        "confirm them, ask each other site's officer for the study's code directly, not through "
        "the coordinator. If all are the same, run:",
        f"  oncofed federation review {folder} --approve {name} --code CODE",
    ]


def policy(folder: SiteFolder, **settings: Any) -> None:
    """Show which studies this site considers, or change that. A running site follows at once."""
    chosen = with_stored_policy(_existing(folder), checked(Policy, settings))
    waiting = [n for n, p in Proposals(absolute(folder)).all().items() if p.verdict == "waiting"]
    if waiting and settings.get("hold_studies") is False:
        raise OncofedError(
            f"--no-hold-studies would approve {listed(waiting)} unread. Approve or decline each "
            "waiting study first."
        )
    store_policy(absolute(folder), chosen)
    for name, value in chosen:
        print(f"{name} = {as_typed(value)}")


def ledger(folder: SiteFolder) -> None:
    """Show the ε and δ that this site's studies have spent."""
    from oncofed.privacy.ledger import Ledger

    site_ledger = Ledger(_existing(folder))
    for charge in (charge for charge in site_ledger.charges() if charge.epsilon):
        alone = charge.epsilon_alone
        shared = f"  (shared noise: ε = {alone:.2g} if all other sites collude)" if alone else ""
        say(f"{charge.time}  {charge.run}  ε = {charge.epsilon:g}, δ = {charge.delta:g}{shared}")
    say("Spent in all: ε = {:g}, δ = {:g}.".format(*site_ledger.spent()))
    if left := budget_left(stored_policy(absolute(folder)), site_ledger.spent()):
        say("Left, under the site's caps: ε = {:g}, δ = {:g}.".format(*left))
    say("Exact studies are not counted, and nothing bounds what they disclosed.")


def _existing(folder: Path) -> Path:
    if not any(
        (absolute(folder) / name).exists() for name in ("site.json", "keys", "messages.log")
    ):
        raise OncofedError(f"{folder} is not a site's folder. Check the path.")
    return absolute(folder)
