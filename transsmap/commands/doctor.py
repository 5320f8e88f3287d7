"""transsmap doctor"""

import warnings
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.terminal import show, working


def doctor(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A site.toml or a coordinator.toml.")],
) -> None:
    """Check a config from end to end, and name the fix for each fault. It changes nothing."""
    from transsmap.doctor import examine

    with working("Checking"), warnings.catch_warnings(action="ignore"):
        findings = examine(config)
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        text = finding.text.replace("\n", "\n" + " " * (width + 8))
        show(f"{finding.level:<4}  {finding.subject:<{width}}  {text}")
    levels = Counter(finding.level for finding in findings)
    show(f"\n{levels['ok']} passed, {levels['warn']} to look at, {levels['FAIL']} to fix.")
    raise typer.Exit(bool(levels["FAIL"]))
