"""How one site spells the study."""

from typing import Literal

from pydantic import Field

from transsmap_shared.errors import ConfigError
from transsmap_shared.settings import Settings
from transsmap_shared.study import Code, Study
from transsmap_shared.text import did_you_mean

Mark = Literal[".", ","]


class Layout(Settings):
    """A site's own names and codes, and what a file cannot say about itself."""

    columns: dict[str, str] = Field(default_factory=dict)  # the study's name -> the site's
    levels: dict[str, dict[Code, Code | list[Code]]] = Field(default_factory=dict)  # column -> level -> codes
    missing: tuple[Code, ...] = ()  # beside the study's
    decimal: Mark | None = None  # settles numbers such as 1,234
    sheet: str | int | None = None  # of a workbook: its name, or its place from 1

    def codes(self, column: str) -> tuple[tuple[str, str], ...]:
        """Each of the site's codes for a column, with the level that it stands for."""
        return tuple(
            (code, level)
            for level, codes in self.levels.get(column, {}).items()
            for code in ([codes] if isinstance(codes, str) else codes)
        )

    def check_against(self, study: Study) -> None:
        """Refuse a name that the study lacks: a misspelt one would be ignored without a word."""
        if not self.columns and not self.levels:
            return
        known = [*study.variables, *study.absent, *filter(None, [study.id])]
        problems = [
            f"{key}: {name!r} is not a column of the study, whose names go on the left." + did_you_mean(name, known)
            for key, names in [("columns", list(self.columns)), ("levels", list(self.levels))]
            for name in names
            if name not in known
        ]
        for name in self.levels.keys() & study.variables.keys():
            levels = study.variables[name].levels or ()
            problems += [
                f"levels.{name}: {level!r} is not a level of the study, whose levels go on the left. "
                f"It lists {', '.join(levels) or 'none'}."
                for level in self.levels[name]
                if level not in levels
            ]
        if problems:
            raise ConfigError("\n".join(problems))


PLAIN = Layout()
"""The layout of a site that spells everything as the study does."""
