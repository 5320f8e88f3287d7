"""The command line. Results go to standard output; progress, warnings and errors to standard error."""

import io
import sys
import warnings
from importlib import import_module

import typer

from transsmap.commands import agent, agent_validate, coordinator
from transsmap.commands.common import terminal
from transsmap_shared.errors import TranssmapError, TranssmapWarning

app = typer.Typer(
    help="Better predictions at a small site, from other sites' coefficients and none of their rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold rows
    rich_markup_mode=None,
)

COMMANDS = (
    "demo",
    "init",
    "join",
    "check",
    "network",
    "fit",
    "predict",
    "validate",
    "export",
    "publish",
    "doctor",
    "certs",
    "evaluate",
    "simulate",
)
"""In the order of the help. Each is the function of that name, in the module of that name."""

for name in COMMANDS:
    app.command()(getattr(import_module(f"transsmap.commands.{name}"), name))
agent.app.command()(agent_validate.validate)
app.add_typer(agent.app, name="agent")
app.add_typer(coordinator.app, name="coordinator")


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version and stop.")) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(version_of("transsmap"))
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    warnings.simplefilter("always", TranssmapWarning)
    warnings.showwarning = lambda message, *_, **__: terminal.tell(f"Warning: {message}")
    try:
        app(prog_name="transsmap")
    except TranssmapError as error:
        terminal.tell(f"Error: {error}")
        sys.exit(1)
