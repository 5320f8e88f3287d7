"""A study as a whole: its keys, its terms and its fingerprint."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from transsmap_shared.errors import ConfigError, StudyError
from transsmap_shared.files import PathLike
from transsmap_shared.release.wire import Name
from transsmap_shared.settings import Settings, check_settings, load_settings
from transsmap_shared.study.columns import Code, Column, Levelled, Linear, Smooth, Variable, refuse_twins
from transsmap_shared.study.outcomes import AnyOutcome
from transsmap_shared.study.outcomes.outcome import COMPETING
from transsmap_shared.study.terms import Coefficient, Term
from transsmap_shared.text import did_you_mean

MAX_COEFFICIENTS = 5000
MAX_SMOOTH_TERMS = 100


class Study(Settings):
    """What the sites agree on: an outcome and the terms that they share, with this site's local and smooth terms.

    Make one with `load` or `from_dict`. docs/study.md describes every key.

    Attributes
    ----------
    name : str
        Its name in commands and releases.
    outcome
        The outcome's column, family and figures.
    linear, local, smooth : dict
        The shared terms, those that stay at the site, and the site's own curves, each by its column.
    fingerprint : str
        A hash of what the shared coefficients mean. A fit takes only the releases that have the same one.

    Examples
    --------
    >>> study = transsmap.Study.load("study.toml")
    >>> study.name, study.outcome.column
    ('death-in-60-days', 'died_60')
    """

    name: Name
    missing: tuple[Code, ...] = ()
    id: str | None = None
    penalty: Literal["lasso"] | None = None
    impute: StrictBool = False
    baseline: Literal["local", "shared"] = "local"
    absent: tuple[str, ...] = ()
    outcome: AnyOutcome
    linear: dict[str, Linear]
    local: dict[str, Levelled] = Field(default_factory=dict)
    smooth: dict[str, Smooth] = Field(default_factory=dict)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a study from its TOML file.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Study
            The study, checked.

        Raises
        ------
        StudyError
            If the file cannot be read, or a key is wrong.

        Examples
        --------
        >>> study = transsmap.Study.load("study.toml")
        """
        return load_settings(cls, path, StudyError)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Make a study from the keys of a study file.

        Parameters
        ----------
        content
            The keys, with a dict for each TOML table.

        Returns
        -------
        Study
            The study, checked as a file is.

        Examples
        --------
        >>> linear = {"age": {"unit": "years"}, "sex": {"levels": ["male", "female"]}}
        >>> keys = {"name": "pressure", "outcome": {"column": "mean_bp"}, "linear": linear}
        >>> transsmap.Study.from_dict(keys).name
        'pressure'
        """
        return check_settings(cls, content, "study", StudyError)

    def without(self, absent: Iterable[str]) -> Self:
        """This study at a site that never records the `absent` columns. The fingerprint stays."""
        names = [absent] if isinstance(absent, str) else list(absent)
        if not names:
            return self
        return self.with_keys(absent=[*self.absent, *names])

    def with_keys(self, **changes: object) -> Self:
        """A checked copy, with those top-level keys replaced."""
        content = {name: getattr(self, name) for name in type(self).model_fields} | changes
        return check_settings(type(self), content, f"study {self.name!r}", ConfigError)

    @property
    def hazards(self) -> dict[str, Self]:
        """A study for each regression that this one needs, by the prefix of its coefficients' names in a release.

        That is `{"": self}`, unless there are competing causes. Then it is a Cox study of the event's hazard under "",
        and one of the competing causes' under "competing/". Both read the same rows, have this study's fingerprint,
        and name their own coefficients without the prefix.
        """
        return self._views or {"": self}

    @cached_property
    def _views(self) -> dict[str, Self]:
        outcomes = self.outcome.hazards
        return {prefix: self.with_keys(outcome=each) for prefix, each in outcomes.items() if len(outcomes) > 1}

    @cached_property
    def released_names(self) -> tuple[str, ...]:
        """The names of a release's slopes: each of `shared_coefficients`, for each of the `hazards`."""
        return tuple(prefix + each.name for prefix in self.hazards for each in self.shared_coefficients)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The columns that this site's fit reads, besides `id`."""
        found = self.outcome.variables
        found |= {name: each.variable("linear") for name, each in self.linear.items() if ":" not in name}
        found |= {name: each.variable("local") for name, each in self.local.items()}
        found |= {name: each.variable("smooth") for name, each in self.smooth.items()}
        return {name: variable for name, variable in found.items() if name not in self.absent}

    @cached_property
    def declared(self) -> dict[str, Column]:
        """What the study says of the outcome's column and of each predictor, absent here or not."""
        plain = {name: each for name, each in self.linear.items() if ":" not in name}
        return {self.outcome.column: self.outcome, **plain, **self.local, **self.smooth}

    @cached_property
    def lacks_figures(self) -> tuple[str, ...]:
        """The columns of this site's fit that have no rough figures. With none, a release can be private."""
        return tuple(name for name, each in self.declared.items() if name not in self.absent and not each.has_figures)

    def label(self, column: str, level: str | None = None) -> str:
        """What a page calls a column, or one of its levels: its label, or else its name."""
        declared = self.declared.get(column)
        if level is None:
            return (declared and declared.label) or column
        return declared.level_labels.get(level, level) if isinstance(declared, Levelled) else level

    @cached_property
    def predictors(self) -> dict[str, Variable]:
        """The columns that a prediction reads."""
        return {name: variable for name, variable in self.variables.items() if variable.role not in ("outcome", "time")}

    @cached_property
    def inputs(self) -> dict[str, Variable]:
        """The predictors and, with late entry, its column. A new row without an entry is followed from time zero."""
        entry = self.outcome.entry
        return self.predictors | ({entry: self.outcome.variables[entry]} if entry else {})

    @cached_property
    def fillable(self) -> tuple[str, ...]:
        """The columns that can be filled where a row lacks them."""
        return tuple(name for name in self.variables if name not in self.outcome.variables)

    @cached_property
    def curves(self) -> tuple[str, ...]:
        """The columns of the shared curves that this site can fit."""
        return tuple(term.key for term in self.terms if term.knots and term.key not in self.absent)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(Term({column: self.linear[column] for column in _columns_of(key)}) for key in self.linear)

    @cached_property
    def shared_coefficients(self) -> tuple[Coefficient, ...]:
        """All that a release names for one hazard."""
        return tuple(each for term in self.terms for each in term.coefficients)

    @cached_property
    def coefficients(self) -> tuple[Coefficient, ...]:
        """The shared ones that this site can fit."""
        present = (term for term in self.terms if term.columns.keys().isdisjoint(self.absent))
        return tuple(each for term in present for each in term.coefficients)

    @cached_property
    def local_coefficients(self) -> tuple[Coefficient, ...]:
        """Those of [local], which this site adjusts for and never shares."""
        present = (Term({name: each}) for name, each in self.local.items() if name not in self.absent)
        return tuple(each for term in present for each in term.coefficients)

    @cached_property
    def meanings(self) -> dict[str, str]:
        """The fingerprint part by part, for "[outcome]" and each term, so that a difference can be named."""
        parts = {"[outcome]": self.outcome.meaning} | {term.key: term.meaning for term in self.terms}
        return {key: _digest(meaning)[:8] for key, meaning in parts.items()}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what the coefficients mean. Order, ranges, figures, labels and unshared terms do not count."""
        return _digest([self.outcome.meaning, {term.key: term.meaning for term in self.terms}])

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.linear:
            raise ValueError("[linear] is empty. List at least one column for the sites to share.")
        if "/" in self.name or not self.name.strip(". "):
            raise ValueError("name: it is part of a web address, so use letters or digits and no '/'.")
        if self.penalty and not self.outcome.quadratic:
            raise ValueError('penalty: the lasso is for family = "gaussian" only. Remove it.')
        plain = [key for key in self.linear if ":" not in key]
        predictors = [*plain, *self.local, *self.smooth]
        if self.outcome.levels and len(self.outcome.levels) != 2:
            more = " List any other cause under 'competing'." * ("competing" in self.outcome.own_keys)
            raise ValueError(f"outcome: 'levels' must list exactly two levels: the non-event, then the event.{more}")
        others = [self.outcome.column, self.outcome.exposure, self.outcome.time, self.outcome.entry, self.id]
        refuse_twins([*filter(None, others), *predictors], "the study")
        self._check_terms(plain)
        if len(self.outcome.hazards) > 1 and any(name.startswith(COMPETING) for name in predictors):
            raise ValueError(f"a name that begins with {COMPETING!r} is kept for the competing hazard. Rename it.")
        for name in self.absent:
            if name not in predictors and name != self.outcome.entry:
                hint = did_you_mean(name, predictors)
                raise ValueError(f"absent: {name!r} is not a linear, local or smooth column of the study.{hint}")
        if not self.coefficients:
            raise ValueError("absent: no linear column is left to fit.")
        lacking = [name for name in self.lacks_figures if name not in self.local and name not in self.smooth]
        if self.baseline == "shared" and lacking:
            raise ValueError(
                f'baseline: "shared" needs rough figures, and there are none for {", ".join(map(repr, lacking[:5]))}. '
                "`transsmap init DATA --complete study.toml --out study.toml` adds them."
            )
        if self.baseline == "shared" and self.penalty:
            raise ValueError('baseline: only a private release can share it, and the lasso has none. Write "local".')
        return self

    def _check_terms(self, plain: list[str]) -> None:
        for key, declared in self.linear.items():
            columns = _columns_of(key)
            if len(columns) > 1 and (len(set(columns)) != 2 or len(columns) != 2 or declared != Linear()):
                raise ValueError(f'linear.{key}: an interaction is two columns, as in "a:b" = {{}}.')
            for column in columns:
                if column not in self.linear:
                    hint = did_you_mean(column, plain) or " Add it there."
                    raise ValueError(f"linear.{key}: {column!r} is not listed in [linear].{hint}")
                if len(columns) > 1 and self.linear[column].knots:
                    raise ValueError(f"linear.{key}: a curve cannot interact. Remove this, or the knots of {column!r}.")
        for key in self.local:
            if ":" in key:
                raise ValueError(f"local.{key}: an interaction belongs in [linear], with both its columns.")
        if len(self.smooth) + len(self.curves) > MAX_SMOOTH_TERMS:
            raise ValueError(f"the limit is {MAX_SMOOTH_TERMS} smooth terms and curves. Make some of them straight.")
        refuse_twins((term.key for term in self.terms), "[linear]")
        if (size := sum(term.size for term in self.terms) + len(self.local_coefficients)) > MAX_COEFFICIENTS:
            raise ValueError(f"the study has {size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}.")


def _columns_of(key: str) -> tuple[str, ...]:
    """The columns behind a key of [linear]: two for an interaction."""
    return tuple(part.strip() for part in key.split(":")) if ":" in key else (key,)


def _digest(meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:32]
