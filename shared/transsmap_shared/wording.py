"""How numbers, names, sentences and tables are written for a reader.

Content is composed once, as blocks of plain text. `in_terminal` and `in_markdown` set them, and so does the macro
`blocks` of the coordinator's pages. Each leaves out a block that is empty.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import floor, isfinite, log10
from textwrap import wrap

WIDTH = 100
_WIDEST_CELL = 44
_MARKUP = re.compile(r"[\\`*<>|&~#$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|:(?=//)|(?<=www)\.")


class Heading(str):
    """The title of the blocks that follow it."""

    style = "heading"


class Note(str):
    """A remark on the block before it."""

    style = "note"


@dataclass(frozen=True)
class Listing:
    """A table whose rows each start with a name."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: int
    """How many columns hold numbers, from the column `first`."""
    notes: Sequence[str] = ()
    first: int = 1


Block = str | list[str] | Listing
"""A paragraph, a list of items or a table."""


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


def in_terminal(blocks: Iterable[Block]) -> str:
    """A blank line stands between blocks, except after a heading and before a note."""
    text, gap = "", ""
    for block in filter(None, blocks):
        if isinstance(block, Listing):
            lines = [aligned([block.header, *block.rows], block.numeric), *map(paragraph, block.notes)]
        else:
            lines = [paragraph(block)] if isinstance(block, str) else [paragraph(item, "  ") for item in block]
        text += (gap[:1] if isinstance(block, Note) else gap) + "\n".join(lines)
        gap = "\n" if isinstance(block, Heading) else "\n\n"
    return text


def in_markdown(title: str, blocks: Iterable[Block]) -> str:
    parts = [f"# {_escaped(title)}"]
    for block in filter(None, blocks):
        if isinstance(block, Listing):
            lines = block.header, ["---"] * len(block.header), *block.rows
            parts.append("\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines))
            parts += map(_escaped, block.notes)
        elif isinstance(block, str):
            parts.append("## " * isinstance(block, Heading) + _escaped(block))
        else:
            parts += map(_escaped, block)
    return "\n\n".join(parts) + "\n"


def _escaped(text: str) -> str:
    """Whatever might be markup gets a backslash. No line starts with a name, so none can become a list."""
    return _MARKUP.sub(r"\\\g<0>", plain(text))
