"""Trans-SMAP: average the candidates with the weights that cross-validate best on the target's rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from transsmap_coordinator.averaging.candidates import Shortlist
from transsmap_coordinator.averaging.crossval import Candidates, Folded
from transsmap_coordinator.averaging.methods import Method
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.weights import solve_weights
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Floats
from transsmap_shared.threads import WIDE, one_blas_thread

_MANY = 1000  # rows and shared coefficients: see `WeightedFit.again`


@dataclass(frozen=True)
class WeightedFit:
    shortlist: Shortlist
    candidates: Candidates
    weights: Floats

    @classmethod
    def of(cls, target: Folded, panel: Panel, method: Method) -> Self:
        with one_blas_thread(but_factorisations=target.basis.size >= WIDE):
            return cls._among(method.shortlist(target, panel))

    def again(self, part: Folded, panel: Panel, method: Method) -> Self:
        """The same method on a part of the rows.

        With very many rows and shared coefficients, the few numbers that set the priors are kept. They can flatter the
        fit by about a degree of freedom each, which is lost in the noise of a thousand.
        """
        if (again := self.shortlist.again) and min(part.design.n, part.basis.p) >= _MANY:
            method = replace(method, shortlist=lambda part, _: again(part))
        return self.of(part, panel, method)

    @classmethod
    def _among(cls, shortlist: Shortlist) -> Self:
        candidates = Candidates.join([*shortlist.lead, shortlist.own, *shortlist.borrowed])
        weights = solve_weights(shortlist.target.design, candidates.held_out, shortlist.penalty)
        return cls(shortlist, candidates, weights)

    @property
    def target(self) -> Folded:
        return self.shortlist.target

    @cached_property
    def theta(self) -> Floats:
        return self.weights @ self.candidates.theta

    @cached_property
    def site_weights(self) -> dict[str, float]:
        shares = (self.weights @ self.candidates.credit).tolist()
        return dict(zip([TARGET, *self.shortlist.panel.sites], shares, strict=True))

    @property
    def dispersion(self) -> float:
        return (self.shortlist.posteriors[0] if self.shortlist.posteriors else self.target.own_fit).dispersion

    def alone(self) -> Self:
        """What the same method gives without sources."""
        posteriors = [replace(each, share=1.0) for each in self.shortlist.posteriors[-1:]]
        return self._among(replace(self.shortlist, lead=[], borrowed=[], posteriors=posteriors))
