"""The command line inside the test's own process, which is quicker than starting one."""

import warnings
from dataclasses import dataclass

from typer.testing import CliRunner

from transsmap.cli import app
from transsmap_shared.errors import TranssmapError, TranssmapWarning


@dataclass
class Outcome:
    code: int
    out: str
    err: str


def invoke(*arguments):
    with warnings.catch_warnings(record=True, action="always", category=TranssmapWarning) as caught:
        result = CliRunner().invoke(app, list(map(str, arguments)))
    err = "".join(f"Warning: {each.message}\n" for each in caught) + result.stderr
    if isinstance(result.exception, TranssmapError):
        return Outcome(1, result.stdout, f"{err}Error: {result.exception}\n")
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Outcome(result.exit_code, result.stdout, err)
