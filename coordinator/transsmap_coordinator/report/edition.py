"""What a page shows of a model: everything for its analyst, and for outsiders what passes the rules on cells."""

from dataclasses import dataclass
from functools import cached_property

from transsmap_coordinator.evidence.scores import Survival, in_full_cells
from transsmap_coordinator.evidence.spans import Span
from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report.coefficients import LEVEL, Term
from transsmap_coordinator.report.provenance import Lender, lenders_of
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE
from transsmap_shared.wording import counted, plain

BLURRED = (
    "This model was saved by transsmap 0.2, which kept its verdict, scores, calibration and counts of events only with "
    "noise. Its coefficients and predictions are exact. Fit it again for exact figures throughout."
)
_LEAST_BORROWED = 0.1
"""The weight that the sources which give a coefficient must have, for it not to rest on the target's people alone."""


@dataclass(frozen=True)
class Edition:
    model: FittedModel
    public: bool = False
    at: tuple[float, ...] = ()
    """For a time to an event, the times that were asked for."""

    @cached_property
    def lenders(self) -> list[Lender]:
        return lenders_of(self.model)

    @cached_property
    def used(self) -> list[Lender]:
        return [each for each in self.lenders if each.used]

    @cached_property
    def terms(self) -> list[Term]:
        """The shared and local coefficients of each hazard, except those that the lasso set to zero."""
        model, intervals, terms = self.model, self.model.coefficient_intervals(LEVEL), []
        hazards = model.record.predictor.hazards.items()
        for hazard, coefficient in ((prefix, term) for prefix, each in hazards for term in each.terms(model.study)):
            value, small = model.coefficients[name := hazard + coefficient.name], model.evidence.small.get(name, "")
            low, high = intervals.get(name, (value, value))
            fitted: Estimate | None = Estimate(value=value, low=low, high=high)
            own = model.evidence.own_coefficients.get(name)
            if self.public and small:
                weights = model.competing_weights if hazard else model.weights
                lent = sum(weights.get(each.site, 0) for each in self.used if each.coefficients.get(name) is not None)
                fitted, own = None if value and lent < _LEAST_BORROWED else fitted, None
            if value or not model.study.penalty:
                local = coefficient.parts[0][0] in model.study.local
                terms.append(Term(name, hazard, coefficient, local, fitted, own, small))
        return terms

    @cached_property
    def hidden(self) -> list[Term]:
        return [term for term in self.terms if not term.fitted]

    @cached_property
    def spans(self) -> dict[str, Span]:
        """How far each curve is drawn."""
        model, names = self.model, [*self.model.study.curves, *self.model.record.predictor.curves]
        whole = {name: span for name in names if (span := model.record.ranges[name])[0] < span[1]}
        return model.evidence.spans if self.public else whole | model.evidence.spans

    def stated(self, name: str) -> Span | None:
        """How far the equation gives a spline, where that is not all the way. Outer knots may be people's values."""
        return self.spans[name] if self.public and self.model.method != "auto" else None

    @cached_property
    def splines(self) -> list[str]:
        return [name for name in self.model.record.predictor.curves if name in self.spans or not self.public]

    @cached_property
    def times(self) -> tuple[float, ...]:
        """For a time to an event, those at which the equation gives the baseline."""
        model, survival = self.model, self.model.evidence.survival
        if self.at or model.follow_up is None:
            return self.at
        times = survival.times if survival else model.study.outcome.times or ()
        return tuple(time for time in times if time <= model.follow_up) or (() if self.public else (model.follow_up,))

    def corners(self, curve: Survival) -> list[tuple[float, float]]:
        """The points of a survival curve."""
        kept = {0.0, *in_full_cells(zip(curve.times, curve.at_risk, curve.events, strict=False))}
        return [point for point in zip(curve.times, curve.shares, strict=True) if point[0] in kept or not self.public]

    def count(self, count: int, what: str = "") -> str:
        if self.public and 0 < count < FEW_PEOPLE:
            return f"fewer than {counted(FEW_PEOPLE, what)}" if what else f"<{FEW_PEOPLE}"
        return counted(count, what) if what else f"{count:,}"

    @property
    def omissions(self) -> list[str]:
        """What an outsider does not get, in sentences."""
        if not self.public:
            return []
        model, curves = self.model, self.model.record.predictor.curves
        found = [f"The coefficient {plain(term.name)}: {term.small}." for term in self.hidden]
        found += [f"The curve of {plain(n)}: too few people have a value." for n in curves if n not in self.splines]
        found += [
            f"The curve of {plain(name)} below {span[0]:g} and above {span[1]:g}, where few people are."
            for name in self.splines
            if (span := self.stated(name))
        ]
        if model.follow_up is not None:
            found += [f"The baseline and the survival curves, except at round times with {FEW_EVENTS} new events."]
        if model.sources:
            own = ", ".join(plain(name) for name in model.evidence.small)
            found += [f"The target's own fit of {own}, which rests on few people or events."] * bool(own)
            found += ["Each source's own coefficients, which are for the members of the network."]
        return found
