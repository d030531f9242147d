"""The commands that set runs against each other."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import oncofed
from oncofed.cli.arguments import (
    DATA,
    Config,
    DryRun,
    Json,
    Out,
)
from oncofed.cli.flags import command_with
from oncofed.cli.repeats import App
from oncofed.cli.terminal import run_and_show
from oncofed.study.grids import Comparison, Tuning
from oncofed.study.reproduction import OF_EVERY_RUN, OF_THE_PROTOCOL, AnyReproduction
from oncofed.study.schema import Study

app = App(panel="Study methods")


@command_with(
    app,
    Study,
    common="methods scenarios seeds sweep sites label_skew model head rounds",
    grid=Comparison,
    epilog="Example: oncofed compare DATA --methods fedavg,fedprox --scenarios balanced,distorted "
    "--seeds 3 --out runs/grid",
)
def compare(
    out: Out,
    data: Annotated[list[Path] | None, DATA] = None,
    config: Config = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Compare methods of federated training. Run it again to add to it."""
    run_and_show(
        lambda: oncofed.compare(data, out=out, config=config, dry_run=dry_run, **settings),
        out,
        as_json,
    )


@app.command(epilog="Example: oncofed compare-runs runs/first runs/second")
def compare_runs(
    first: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run or evaluation.")],
    second: Annotated[Path, typer.Argument(metavar="OTHER", help="The one to set against it.")],
    as_json: Json = False,
) -> None:
    """Test whether two finished runs differ, on the test images that they share."""
    from oncofed.cli.summary import show_pairing

    pairing = oncofed.compare_runs(first, second)
    if as_json:
        print(json.dumps(pairing, indent=2))
    else:
        show_pairing(pairing, first, second)


@command_with(
    app,
    Study,
    common="models trials space seeds sites positive rounds jobs",
    grid=Tuning,
    epilog="Example: oncofed tune ovarian colon --models resnet18,resnet50 --trials 30 "
    "--out runs/tuned",
)
def tune(
    out: Out,
    data: Annotated[list[Path] | None, DATA] = None,
    config: Config = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Search for the best settings on each DATA, combine them, and try them in a federation."""
    run_and_show(
        lambda: oncofed.tune(data, out=out, config=config, dry_run=dry_run, **settings),
        out,
        as_json,
    )


@command_with(
    app,
    Study,
    only=OF_THE_PROTOCOL + OF_EVERY_RUN,
    common="budget seeds scenarios models jobs",
    grid=AnyReproduction,
    defaults=dict.fromkeys(OF_THE_PROTOCOL, "the budget's"),
    epilog="Example: oncofed reproduce transfer ovarian colon --out runs/transfer",
)
def reproduce(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="aggregation or transfer.")],
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA",
            help="For aggregation: CBIS-DDSM, MIAS, INbreast and RSNA. For transfer: the ovarian "
            "set, and LC25000's colon images.",
        ),
    ],
    out: Out,
    dry_run: DryRun = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Run a published study, and set the results beside its own. Run it again to resume."""
    run_and_show(
        lambda: oncofed.reproduce(study, data, out=out, dry_run=dry_run, **settings), out, as_json
    )
