"""Gathers the commands. Each parses its arguments, calls one function and shows the result."""

from typing import Annotated

import typer

import oncofed
from oncofed.cli import browsing, experiments, federation, training, using
from oncofed.cli.arguments import SWITCH
from oncofed.cli.flags import HELP_ALL
from oncofed.cli.repeats import App

app = App(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help", HELP_ALL]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"oncofed {oncofed.__version__}")
        raise typer.Exit


@app.callback()
def _oncofed(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Train one cancer classifier across hospitals, and learn how good it really is.

    Research software, not a medical device. Start with: oncofed ui, or oncofed demo
    """


app.command(epilog="Example: oncofed ui")(browsing.ui)
app.command(epilog="Example: oncofed runs")(browsing.runs)
for part in (training, using, experiments):
    app.add_typer(part.app)
app.add_typer(federation.app, name="federation", rich_help_panel="Train across real hospitals")


@app.command(epilog="Example: oncofed cache --clear")
def cache(
    clear: Annotated[bool, typer.Option("--clear", metavar=SWITCH, help="Empty it.")] = False,
) -> None:
    """Show where decoded images are kept, and how much room they take."""
    from oncofed.data.images.cache import Cache

    store = Cache()
    if clear:
        store.clear()
    print(f"{store.folder}: {store.size() / 1e9:.2f} GB, of at most {store.most_bytes / 1e9:g} GB")
