"""One target, its sources and some new rows: what every method is given, and what it gives back."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from transsmap.research.methods.pooling import Share
from transsmap_agent.disclosure.procedure import coarse
from transsmap_agent.kinds import Protection
from transsmap_agent.release import new_release
from transsmap_coordinator.averaging.methods import METHODS
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import DisclosureError, TranssmapWarning
from transsmap_shared.progress import LOGGER
from transsmap_shared.regression.design import Design, offset_of
from transsmap_shared.regression.learners import LocalFit
from transsmap_shared.release.wire import Release
from transsmap_shared.study.outcomes import COMPETING
from transsmap_shared.table.rows import Rows


@dataclass(frozen=True)
class Member:
    """A site's rows. What follows from them alone is worked out once, however many trials it is in."""

    name: str
    data: Dataset
    paper: bool = False
    """Whether to fit as the paper does, with df = 3 and its grid of λ, and to run the baselines as it does."""
    rules: Rules | None = None
    """The disclosure rules for its release, if any."""
    secret: str = ""
    """Keys the blur of a release under the rules."""
    whole: "Member | None" = None
    """If this is one of a member's two `hazards`, that member."""

    @cached_property
    def hazards(self) -> dict[str, "Member"]:
        views = self.data.hazards
        return {p: replace(self, data=view, whole=self) for p, view in views.items()} if len(views) > 1 else {"": self}

    @cached_property
    def rows(self) -> Rows:
        return self.data.collect(np.ones(self.data.n, bool))

    @cached_property
    def y(self) -> Floats:
        return self.data.study.outcome.response(self.rows.values)

    @cached_property
    def local(self) -> LocalFit:
        return LocalFit.of(self.data, METHODS["paper" if self.paper else "refit"].learner(self.data.study))

    @cached_property
    def design(self) -> Design:
        return self.local.basis.design(self.rows)

    @cached_property
    def release(self) -> Release:
        """As an agent would make it or, without rules, the paper's β̂: no row is dropped and no term withheld."""
        study = self.data.study
        if self.whole:
            return self.whole.release.for_hazard(self is self.whole.hazards[COMPETING])
        if self.rules is not None:
            return Protection(rules=self.rules).prepare(self.data).release(self.name, self.secret.encode())
        return new_release(study, self.name, self.local.coefficients, errors=self._errors(), exact=True)

    @cached_property
    def refusal(self) -> str | None:
        """Why the disclosure rules let nothing out, if so."""
        try:
            _ = self.release
        except DisclosureError as error:
            return str(error)
        return None

    def _errors(self) -> dict[str, float]:
        """For a simulated gaussian outcome, as in an exact release: the sandwich's, or the model's if that is more.

        A coefficient that the lasso leaves out gets that of a column unrelated to the rest.
        """
        fit, basis, design = self.local.fit, self.local.basis, self.design
        inverse, spare = fit.inverse.matrix[: basis.p], max(design.n - fit.edf, 1)
        pulls = inverse @ design.matrix.T * (design.y - design.eta(fit.theta))
        modelled = fit.dispersion * np.where(fit.prior.held[: basis.p], 1 / spare, inverse.diagonal())
        errors = np.sqrt(np.maximum(np.vecdot(pulls, pulls) * design.n / spare, modelled))
        return dict(zip(self.local.coefficients, coarse(errors * basis.units).tolist(), strict=True))

    @cached_property
    def loss(self) -> float:
        """Its own fit's mean squared error, or mean deviance, on its own rows."""
        design = self.design
        scaled = design.outcome.deviance(design.y, design.eta(self.local.fit.theta))
        return float(scaled.mean()) * self.local.basis.y_scale**2

    @cached_property
    def share(self) -> Share:
        return Share(self.local, self.design, own_intercept=not self.paper)


@dataclass(frozen=True)
class Estimate:
    etas: Floats
    """The linear predictor at each new row, with a line for each of the study's `hazards`."""
    beta: Floats
    """In the table's units, for the target's terms."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """By site, from the methods that cross-validate them."""

    @property
    def eta(self) -> Floats:
        return np.asarray(self.etas[0])


@dataclass(frozen=True)
class Trial:
    target: Member
    sources: Sequence[Member]
    """The other sites that release."""
    others: Sequence[Member]
    """All the other sites, for the methods that take raw rows."""
    new: Rows
    seed: int = 0
    count_splines: bool = True
    """Whether AIC and BIC count all of a fit's degrees of freedom, or only its linear terms."""

    def of_hazard(self, prefix: str) -> "Trial":
        """As one of the study's `hazards` sees it."""
        sources, others = ([each.hazards[prefix] for each in sites] for sites in (self.sources, self.others))
        return replace(self, target=self.target.hazards[prefix], sources=sources, others=others)

    def estimate(self, theta: Floats) -> Estimate:
        """From θ on the basis of the target's own fit."""
        basis = self.target.local.basis
        eta = basis.y_centre + basis.y_scale * (self._new_columns @ theta) + offset_of(basis.study, self.new)
        return Estimate(eta[None], theta[: basis.p] * basis.units)

    @cached_property
    def _new_columns(self) -> Floats:
        return self.target.local.basis.design(self.new).matrix


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings and progress of single fits, of which a study makes thousands."""
    before, LOGGER.disabled = LOGGER.disabled, True
    try:
        with warnings.catch_warnings(action="ignore", category=TranssmapWarning):
            yield
    finally:
        LOGGER.disabled = before
