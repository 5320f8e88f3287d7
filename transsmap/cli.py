"""The command line. Results go to standard output; progress, warnings and errors to standard error."""

import sys
import warnings

import typer

from transsmap.commands import terminal
from transsmap_shared.errors import TranssmapError, TranssmapWarning

app = typer.Typer(
    help="Better predictions at a small site, from other sites' coefficients and none of their rows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold rows
    rich_markup_mode=None,
)

# While the commands are being written, only those that exist are registered.
for _name in [
    "demo",
    "init",
    "check",
    "agent",
    "fit",
    "predict",
    "validate",
    "coordinator",
    "doctor",
    "certs",
    "evaluate",
    "simulate",
]:
    if __import__("importlib.util").util.find_spec(f"transsmap.commands.{_name}"):
        _module = __import__("importlib").import_module(f"transsmap.commands.{_name}")
        if hasattr(_module, "app"):
            app.add_typer(_module.app, name=_name)
        else:
            app.command()(getattr(_module, _name))


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version and stop.")) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(version_of("transsmap"))
        raise typer.Exit


def main() -> None:
    warnings.simplefilter("always", TranssmapWarning)
    warnings.showwarning = lambda message, *_, **__: terminal.tell(f"Warning: {message}")
    try:
        app(prog_name="transsmap")
    except TranssmapError as error:
        terminal.tell(f"Error: {error}")
        sys.exit(1)
