"""The command line. Results go to standard output; progress, warnings and errors to standard error."""

import io
import sys
import warnings
from collections.abc import Callable

import typer

from transsmap.commands import (
    agent,
    agent_validate,
    certs,
    check,
    coordinator,
    demo,
    doctor,
    evaluate,
    export,
    fit,
    init,
    join,
    network,
    predict,
    publish,
    simulate,
    validate,
)
from transsmap.commands.common import terminal
from transsmap_shared.errors import TranssmapError, TranssmapWarning

app = typer.Typer(
    help="Better predictions at a small site, from other sites' coefficients and none of their rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold rows
    rich_markup_mode=None,
)

COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    init.init,
    join.join,
    check.check,
    network.network,
    fit.fit,
    predict.predict,
    validate.validate,
    export.export,
    publish.publish,
    doctor.doctor,
    certs.certs,
    evaluate.evaluate,
    simulate.simulate,
)
for command in COMMANDS:
    app.command()(command)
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
