"""A model typed in from a paper, and its effects as a study's coefficients."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import product
from math import hypot, log
from statistics import NormalDist
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from transsmap_shared.errors import ReleaseError
from transsmap_shared.files import PathLike
from transsmap_shared.release.wire import Name
from transsmap_shared.settings import Settings, check_settings, load_settings
from transsmap_shared.study import Study
from transsmap_shared.study.terms import Term
from transsmap_shared.text import did_you_mean, fold

INTERVAL_WIDTH = 2 * NormalDist().inv_cdf(0.975)  # of a 95% interval, in standard errors

Number = Annotated[float, Field(strict=True)]
ByName = dict[str, float | None]


class Slope(NamedTuple):
    """An effect on the scale of the linear predictor, for one unit."""

    value: float
    error: float | None


class Effect(Settings):
    """One line of a paper's table. `low` and `high` are its 95% interval."""

    value: Number
    per: Number = 1.0  # for a rise of this many units; below zero, for a fall
    times: Annotated[Number, Field(gt=1)] | None = None  # for a log column: for this many times its value
    low: Number | None = None
    high: Number | None = None

    @property
    def interval(self) -> tuple[float, ...]:
        return () if self.low is None or self.high is None else (self.low, self.high)

    def slope(self, ratio: bool) -> Slope:
        value, *ends = (log(each) if ratio else each for each in (self.value, *self.interval))
        step = log(self.times) if self.times else self.per
        width = ends[1] - ends[0] if ends else 0.0  # rounding can close an interval
        return Slope(value / step, width / INTERVAL_WIDTH / abs(step) or None)

    def evident_scale(self) -> str | None:
        """A coefficient is its interval's mean, and a ratio the geometric mean. None where rounding hides which."""
        if not self.interval or (low := self.interval[0]) <= 0:
            return None
        high = self.interval[1]
        digit = min(10.0 ** int(Decimal(repr(each)).as_tuple().exponent) for each in (low, self.value, high))
        off = {"coefficient": abs(self.value - (low + high) / 2), "ratio": abs(self.value - (low * high) ** 0.5)}
        near, far = sorted(off, key=off.__getitem__)
        return near if off[far] > max(digit, 3 * off[near], 0.05 * (high - low)) else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("an interval needs both 'low' and 'high'.")
        if self.interval and not self.interval[0] <= self.value <= self.interval[1]:
            raise ValueError("'value' must lie between 'low' and 'high'. Check the three against the paper.")
        if not self.per or (self.times and self.per != 1):
            raise ValueError("give either 'per', which cannot be 0, or 'times'.")
        return self


def _spelt_out(effect: Any) -> Any:
    return effect if isinstance(effect, Mapping | Effect) else {"value": effect}


class Published(Settings):
    """A model from a paper, which a fit borrows from as from any source. Nobody signs it.

    Make one with `load` or `from_dict`.

    Attributes
    ----------
    name : str
        What the weights and the report call it.
    citation : str
        For the report.
    scale : str
        "ratio" for odds, rate or hazard ratios, or else "coefficient".
    effects : dict
        Each effect by the study's name for its term, with its `value` and any `per`, `times`, `low` and `high`.

    Examples
    --------
    >>> paper = transsmap.Published.load("lee.toml")
    >>> updated = transsmap.fit("study.toml", "leeds.csv", [paper])
    """

    name: Name
    citation: Annotated[str, Field(max_length=2000)] = ""
    scale: Literal["ratio", "coefficient"]
    effects: Annotated[dict[str, Annotated[Effect, BeforeValidator(_spelt_out)]], Field(min_length=1)]

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a published model from its TOML file.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Published
            To list among the `sources` of a fit.

        Examples
        --------
        >>> paper = transsmap.Published.load("lee.toml")
        """
        return load_settings(cls, path, ReleaseError)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Make a published model from the keys of its file.

        Parameters
        ----------
        content
            `name`, `scale`, `effects` and, if you like, `citation`.

        Returns
        -------
        Published
            To list among the `sources` of a fit.

        Examples
        --------
        >>> effects = {"sex[female]": 1.3, "age": {"value": 1.9, "per": 10}}
        >>> paper = transsmap.Published.from_dict({"name": "Lee 1995", "scale": "ratio", "effects": effects})
        """
        return check_settings(cls, content, "published model", ReleaseError)

    def on_scale_of(self, study: Study) -> tuple[ByName, ByName]:
        """The study's shared coefficients and their standard errors, with None for those that the paper lacks.

        With competing causes, the effects on their hazard are those whose names begin with "competing/".
        """
        if self.scale == "ratio" and not (study.outcome.ratio or study.outcome.transform):
            raise ReleaseError(
                f'Its scale is "ratio", but effects on {study.outcome.column!r} are differences, since the study '
                'does not take its log. Give the paper\'s coefficients, with scale = "coefficient".'
            )
        typed: dict[str, dict[str, Effect]] = {prefix: {} for prefix in study.hazards}
        for name, effect in self.effects.items():
            prefix = max((prefix for prefix in typed if name.lower().startswith(prefix)), key=len)
            typed[prefix][name[len(prefix) :]] = effect
        found = {p + name: slope for p in typed for name, slope in self._slopes(typed[p], study).items()}
        return (
            {name: slope.value if slope else None for name, slope in found.items()},
            {name: slope.error if slope else None for name, slope in found.items()},
        )

    def _slopes(self, effects: Mapping[str, Effect], study: Study) -> dict[str, Slope | None]:
        terms = {name: term for term in study.terms for name in _names_in(term)}
        slopes: dict[str, Slope] = {}
        for typed, effect in effects.items():
            name = _meant(typed, terms, study)
            _check_step(name, effect, terms[name])
            if name in slopes:
                raise ReleaseError(f"It gives {name!r} twice. Keep one.")
            slopes[name] = effect.slope(self.scale == "ratio")
        found: dict[str, Slope | None] = {}
        for term in study.terms:
            slopes |= _against_the_first_level(term, slopes)
            for each in term.coefficients:
                found[each.name] = next((slopes[n] for n in _spellings(term, each.labels) if n in slopes), None)
        return found

    @model_validator(mode="after")
    def _check_scale(self) -> Self:
        evident = {effect.evident_scale(): name for name, effect in self.effects.items()}
        for name, effect in self.effects.items():
            if self.scale == "ratio" and min((effect.value, *effect.interval)) <= 0:
                raise ValueError(
                    f"effects.{name}: a ratio must be above zero, and is never negative. If the paper gives "
                    'coefficients, such as log odds ratios, set scale = "coefficient".'
                )
        other = "ratio" if self.scale == "coefficient" else "coefficient"
        if other in evident and self.scale not in evident:
            raise ValueError(
                f"effects.{evident[other]}: its interval is centred as a {other}'s is, but the scale is "
                f'"{self.scale}". Check the numbers, or set scale = "{other}".'
            )
        return self


def _spellings(term: Term, labels: tuple[str, ...]) -> list[str]:
    """What a paper may call one coefficient, the most exact first: a column's name serves for each of its stretches."""
    pairs = zip(labels, term.columns.items(), strict=True)
    choices = product(*([label] if declared.levels else [label, column] for label, (column, declared) in pairs))
    return [":".join(order) for choice in choices for order in (choice, choice[::-1])]


def _levels_of(term: Term) -> list[str]:
    """A category's levels as a paper names them, the reference first. Other terms have none."""
    levels = term.columns[term.key].levels if term.key in term.columns else None
    return [f"{term.key}[{level}]" for level in levels or ()]


def _names_in(term: Term) -> Iterator[str]:
    yield from _levels_of(term)
    for each in term.coefficients:
        yield from _spellings(term, each.labels)


def _meant(typed: str, terms: Mapping[str, Term], study: Study) -> str:
    if name := (typed if typed in terms else next((name for name in terms if fold(name) == fold(typed)), None)):
        return name
    column = typed.partition("[")[0].strip()
    if (declared := study.linear.get(column)) and declared.levels:
        hint = f" Name one of its levels: {', '.join(f'{column}[{level}]' for level in declared.levels[:12])}."
    elif column in study.predictors and column not in study.linear:
        hint = " Only columns in [linear] are borrowed: move it there, or remove it from the paper's file."
    else:
        hint = did_you_mean(typed, terms) or " Remove it, or add it to [linear]. An intercept is never borrowed."
    raise ReleaseError(f"Its effect {typed[:100]!r} is not a shared term of the study.{hint}")


def _check_step(name: str, effect: Effect, term: Term) -> None:
    logged = any(each.transform for each in term.columns.values())
    if all(each.levels for each in term.columns.values()) and (effect.times or effect.per != 1):
        raise ReleaseError(f"{name!r} is a level, which has no units. Remove its 'per' or 'times'.")
    if effect.times and not logged:
        raise ReleaseError(f"'times' is for a column with transform = \"log\", and {name!r} has none. Use 'per'.")
    if logged and abs(effect.per) > 1 and effect.per.is_integer():
        raise ReleaseError(
            f"The study takes the log of {name!r}, so 'per' would count units of that log. For an effect per "
            "doubling, write times = 2. An effect per unit of the column itself cannot be borrowed: remove it."
        )


def _against_the_first_level(term: Term, slopes: Mapping[str, Slope]) -> dict[str, Slope]:
    """A category's effects, where the paper compares with another level than the study does."""
    first, *others = _levels_of(term) or [""]
    if not (base := slopes.get(first)) or base == (0, None):
        return {}
    given = {name: slopes[name] for name in others if name in slopes}
    if len(unnamed := [name for name in others if name not in given]) == 1 and (0, None) not in given.values():
        given[unnamed[0]] = Slope(0.0, None)  # the paper's own reference
    if not given:
        raise ReleaseError(
            f"{first!r} is the study's reference level. "
            "Add the level that the paper compares it with, as a ratio of 1 or a coefficient of 0."
        )
    # Two effects against one level are positively correlated, so this overstates the error of their difference.
    errors = {name: base.error and hypot(base.error, slope.error or 0) for name, slope in given.items()}
    return {name: Slope(slope.value - base.value, errors[name]) for name, slope in given.items()}
