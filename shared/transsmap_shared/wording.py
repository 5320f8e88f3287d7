"""How numbers and names are written for a reader, in a terminal and in a report alike."""

from collections.abc import Sequence
from math import floor, isfinite, log10
from textwrap import wrap

WIDTH = 100
_WIDEST_CELL = 44


def number(value: float, digits: int = 3) -> str:
    """`digits` significant figures, with an exponent only where zeros would be hard to count."""
    if value == 0 or not isfinite(value):
        return f"{value + 0.0:g}"
    scientific = f"{value:.{digits - 1}e}"
    power = floor(log10(abs(float(scientific))))
    return f"{value:,.{max(digits - 1 - power, 0)}f}" if -6 < power < 9 else scientific


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def plain(name: str) -> str:
    """A name on one line. One that holds a control code is quoted, with the code spelt out."""
    return name if name.isprintable() else repr(name)


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({plain(unit)})" if unit else name


def duration(time: float, unit: str | None) -> str:
    """A horizon, such as "30 days". Without a unit it is "time 30"."""
    return f"{time:,.10g} {plain(unit)}" if unit else f"time {time:,.10g}"


def paragraph(text: str, indent: str = "") -> str:
    lines = wrap(text, WIDTH, initial_indent=indent, subsequent_indent=indent * 2, break_on_hyphens=False)
    return "\n".join(lines)


def aligned(rows: Sequence[Sequence[str]], numeric: int) -> str:
    """A text table: a name, then `numeric` columns set to the right, then any remarks."""
    widths = [min(max(map(len, column)), _WIDEST_CELL) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if 0 < at <= numeric else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
