"""What a study may declare of a column."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from transsmap_shared.settings import Settings
from transsmap_shared.text import did_you_mean, fold

Role = Literal["outcome", "exposure", "time", "linear", "local", "smooth"]

MAX_KNOTS = 20
Code = Annotated[str, BeforeValidator(lambda code: str(code) if isinstance(code, int | float) else code)]
"""A level or a missing code, which a file may give as a bare number."""
Label = Annotated[str, Field(min_length=1, max_length=200)]
Help = Annotated[str, Field(min_length=1, max_length=2000)]
Figure = Annotated[float, Field(gt=-1e100, lt=1e100)]
PositiveFigure = Annotated[float, Field(gt=0, lt=1e100)]


@dataclass(frozen=True)
class Variable:
    """A column that a site must supply, and what its cells may hold."""

    role: Role
    levels: tuple[str, ...] | None = None
    range: tuple[float, float] | None = None
    log: bool = False  # modelled as its logarithm, so it must be above zero
    count: bool = False  # a whole number from zero up
    missing: tuple[str, ...] = ()  # codes for this column alone
    unit: str | None = None


class Column(Settings):
    """What any numeric column may declare."""

    unit: str | None = None
    range: tuple[float, float] | None = None
    transform: Literal["log"] | None = None
    missing: tuple[Code, ...] = ()
    label: Label | None = None
    help: Help | None = None
    mean: Figure | None = None
    sd: PositiveFigure | None = None
    """These two are the study's rough, public figures, on the modelled scale: after the logarithm, if there is one."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("'range' must be [low, high], with low below high.")
        if self.sd is not None and self.mean is None:
            raise ValueError("'sd' needs 'mean'. Add a rough one.")
        self._check_figures()
        return self

    def _check_figures(self) -> None:
        if self.mean is not None and self.sd is None and (self.transform or not 0 < self.mean < 1):
            raise ValueError(
                "'mean' needs 'sd', a rough standard deviation. Only a column of 0 and 1 goes without, "
                "and its mean lies between them."
            )

    @property
    def has_figures(self) -> bool:
        return self.mean is not None

    @property
    def zero_or_one(self) -> bool:
        """Whether the figures say that the column holds only 0 and 1."""
        return self.mean is not None and self.sd is None

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation that the figures give a number."""
        assert self.mean is not None
        return self.mean, self.sd or sqrt(self.mean * (1 - self.mean))

    def variable(self, role: Role) -> Variable:
        return Variable(
            role, getattr(self, "levels", None), self.range, bool(self.transform), missing=self.missing, unit=self.unit
        )


class Levelled(Column):
    """A number or, with `levels`, a category whose first level is the reference."""

    levels: tuple[Code, ...] | None = None
    level_labels: dict[Code, Label] = Field(default_factory=dict)
    level_help: dict[Code, Help] = Field(default_factory=dict)
    shares: tuple[PositiveFigure, ...] | None = None
    """How common each level roughly is: any positive numbers, in proportion."""

    @field_validator("levels", mode="before")
    @classmethod
    def _refuse_groups(cls, levels: object) -> object:
        if isinstance(levels, list) and any(isinstance(level, list) for level in levels):
            raise ValueError(
                "each level is one value. A site maps several codes to one level under 'levels' in its own config, "
                "and a time to an event lists its other causes under 'competing'."
            )
        return levels

    def _check_figures(self) -> None:
        if self.levels and self.mean is not None:
            raise ValueError("a column with 'levels' takes 'shares', one for each level, in place of 'mean' and 'sd'.")
        super()._check_figures()

    @property
    def has_figures(self) -> bool:
        return self.mean is not None or self.shares is not None

    @property
    def proportions(self) -> tuple[float, ...]:
        """The shares, so that they sum to 1."""
        assert self.shares is not None
        return tuple(share / sum(self.shares) for share in self.shares)

    @property
    def codes(self) -> tuple[str, ...]:
        """The values that may have a label of their own."""
        return self.levels or ("0", "1")

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        for code in (*self.level_labels, *self.level_help):
            if code not in self.codes:
                raise ValueError(f"{code!r} has a label or help, but is not a level.{did_you_mean(code, self.codes)}")
        if self.shares is not None and len(self.shares) != len(self.levels or ()):
            raise ValueError("'shares' needs 'levels', and one number for each of them, in their order.")
        if self.levels is None:
            return self
        if len(self.levels) < 2 or not all(map(fold, self.levels)):
            raise ValueError("'levels' needs at least two levels, none of them empty.")
        if self.transform or (self.range and not getattr(self, "time", None)):  # a range may describe the time
            raise ValueError("a column with 'levels' takes no 'range' or 'transform'. Remove one of them.")
        refuse_twins(self.levels, "'levels'")
        return self


class Linear(Levelled):
    """A shared column. With `knots`, a curve: one slope for each stretch between them."""

    knots: Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_KNOTS)] | None = None

    @model_validator(mode="after")
    def _check_knots(self) -> Self:
        if self.knots is None:
            return self
        if self.levels:
            raise ValueError("a column with 'levels' takes no 'knots'. Remove one of them.")
        if sorted(set(self.knots)) != list(self.knots):
            raise ValueError("'knots' must rise, each listed once, as in [50, 62, 74].")
        if self.zero_or_one:
            raise ValueError("a column with 'knots' needs 'sd' beside its 'mean'.")
        if self.transform and self.knots[0] <= 0:
            raise ValueError("'knots' are in the column's own units, before the logarithm, so each is above zero.")
        if self.range and not self.range[0] < self.knots[0] <= self.knots[-1] < self.range[1]:
            raise ValueError("'knots' must lie inside the column's 'range'.")
        return self


class Smooth(Column):
    """A spline: of automatic smoothness, or fixed by `df` as R's bs() does."""

    df: Annotated[StrictInt, Field(ge=1, le=50)] | None = None
    degree: Annotated[StrictInt, Field(ge=1, le=5)] = 3

    @model_validator(mode="after")
    def _check_df(self) -> Self:
        if self.df is None and self.degree != 3:
            raise ValueError("'degree' needs 'df'. For a straight line, write { df = 1, degree = 1 }.")
        if self.df is not None and self.df < self.degree:
            raise ValueError(f"'df' must be at least 'degree', which is {self.degree}. Lower 'degree'.")
        return self


def refuse_twins(names: Iterable[str], where: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (twin := seen.get(fold(name))) is not None:
            what = f"{name!r} twice" if twin == name else f"{twin!r} and {name!r}, which differ only in case"
            raise ValueError(f"{where} lists {what}. Keep one.")
        seen[fold(name)] = name
