"""Time to an event, with right censoring, late entry and competing causes: Cox's partial likelihood.

The loss is 2 Σ (log φ − η) over the events, where φ is Efron's denominator (see `risk_sets`). Its gradient in η is
2 (μ − δ), where δ marks an event and μ is exp η times the cumulative hazard that the row lived through.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from transsmap_shared.arrays import Flags, Floats, Ints, weighted_gram
from transsmap_shared.study.columns import Code, PositiveFigure, Variable, refuse_twins
from transsmap_shared.study.outcomes.outcome import COMPETING, LEAST_WEIGHT, Expand, Outcome, Residuals, Values
from transsmap_shared.study.outcomes.risk_sets import FROM_THE_START, RiskSets
from transsmap_shared.text import fold
from transsmap_shared.wording import plain

MAX_TIMES = 20
Risks = tuple[Annotated[float, Field(ge=0, le=1)], ...]
_LEAST_SURVIVAL = 1e-3  # figures that sum to 1 would make the last hazard infinite
_LARGEST_LOG_RISK = 100.0
_MOST_EXPECTED = 4.0  # times the clip


class Cox(Outcome):
    """Its response is what `RiskSets.of` takes, and its mean is the relative hazard.

    With `competing`, its loss is that of the event's own hazard, and `hazards` gives an outcome for each of the two.
    """

    time: str
    competing: tuple[Code, ...] = ()
    """The values of the column that end follow-up for another cause."""
    times: Annotated[tuple[PositiveFigure, ...], Field(max_length=MAX_TIMES)] | None = None
    risks: Risks | None = None
    competing_risks: Risks | None = None
    """The figures: the typical risk of the event, and of the competing causes, by each of the `times`."""

    own_keys = frozenset({"levels", "time", "entry", "competing", "times", "risks", "competing_risks"})
    separable = has_intercept = False
    risk = True
    ratio = "Hazard ratio"

    @model_validator(mode="after")
    def _check_causes(self) -> Self:
        if not all(map(fold, self.competing)):
            raise ValueError("'competing' lists values of the column, none of them empty.")
        if both := [code for code in self.competing if fold(code) in map(fold, self.codes[:2])]:
            raise ValueError(
                f"{both[0]!r} is listed as 'competing', and is also one of {self.codes[0]!r}, for no event, and "
                f"{self.codes[1]!r}, for the event. Name those two under 'levels', and the others under 'competing'."
            )
        refuse_twins(self.competing, "'competing'")
        if self.competing_risks and not self.competing:
            raise ValueError("'competing_risks' needs 'competing', the values that end follow-up for another cause.")
        return self

    def _check_figures(self) -> None:
        if self.mean is not None or self.shares:
            raise ValueError("the figures of a time to an event are 'times' and 'risks'. Remove 'mean' or 'shares'.")
        if not (self.times or self.risks or self.competing_risks):
            return
        times, causes = self.times or (), [self.risks or (), *filter(None, [self.competing_risks])]
        if any(len(risks) != len(times) for risks in causes):
            raise ValueError("'times' and 'risks' go together, with one risk for each time.")
        if sorted(set(times)) != list(times):
            raise ValueError("'times' must rise, each listed once, as in [30, 180, 365].")
        if any(sorted(risks) != list(risks) or not risks[-1] for risks in causes):
            raise ValueError(
                "a risk is the share with the event by its time, so the risks never fall, and end above 0."
            )
        if sum(risks[-1] for risks in causes) > 1:
            raise ValueError("'risks' and 'competing_risks' are shares of the same people, so they sum to 1 at most.")

    @property
    def has_figures(self) -> bool:
        return bool(self.times) and bool(self.competing_risks or not self.competing)

    @property
    def codes(self) -> tuple[str, ...]:
        """No event, the event, and then the competing causes."""
        return (*super().codes, *self.competing)

    @property
    def hazards(self) -> dict[str, Outcome]:
        if not self.competing:
            return {"": self}
        keys = {name: getattr(self, name) for name in Cox.model_fields}
        other: dict[str, Any] = keys | {"risks": self.competing_risks, "competing_risks": self.risks}
        return {"": CauseSpecific.model_construct(**keys), COMPETING: CompetingCauses.model_construct(**other)}

    @property
    def edges(self) -> Floats:
        """Of the pieces of time, between which the figures' hazards are constant."""
        return np.append(0.0, self.times or ())

    @property
    def rates(self) -> Floats:
        """The constant hazards, one up to each of the `times`, under which the figures are the cumulative incidences.

        In each piece, the two hazards sum to −Δ log(1 − risk − competing risk) / Δ time, and are as the risks' gains.
        """
        ours, others = np.array(self.risks), np.array(self.competing_risks or 0.0)
        total = np.diff(-np.log(np.maximum(1 - ours - others, _LEAST_SURVIVAL)), prepend=0)
        share = np.diff(ours, prepend=0) / np.maximum(np.diff(ours + others, prepend=0), 1e-300)
        return np.asarray(total * share / np.diff(self.edges))

    @property
    def variables(self) -> dict[str, Variable]:
        event = replace(self.variable("outcome"), levels=self.codes, range=None, unit=None)
        found = {self.column: event, self.time: Variable("time", range=self.range, unit=self.unit)}
        if self.entry:
            found[self.entry] = Variable("time", range=self.range and (0, self.range[1]), unit=self.unit)
        return found

    @property
    def predicted(self) -> str:
        event = f"{plain(self.column)} is {plain(self.codes[1])}"
        first = f", before it is {' or '.join(map(plain, self.competing))}" * bool(self.competing)
        return f"the risk that {event} by a given time in {plain(self.time)}{first}"

    @property
    def effect(self) -> str:
        return f"log hazard of {plain(self.column)}" + f" being {plain(self.codes[1])}" * bool(self.competing)

    @property
    def observed(self) -> str:
        return "Aalen–Johansen risk" if self.competing else "Kaplan–Meier risk"

    @property
    def caveat(self) -> str:
        causes = " or ".join(plain(self.level_labels.get(code, code)) for code in self.competing)
        sentences = {
            f"The competing {'causes are' if self.competing[1:] else 'cause is'} {causes}. A risk is the cumulative "
            "incidence: the chance of having the event first. Observed risks are Aalen–Johansen "
            "estimates.": self.competing,
            f"Rows are at risk only after {plain(self.entry or '')}, and the figures here are for risks from time "
            "zero.": self.entry,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    @property
    def metric(self) -> str:
        return "mean partial-likelihood deviance"

    @property
    def meaning(self) -> list[object]:
        """The order of the competing causes does not count. A study with neither key keeps its fingerprint."""
        further = {"entry": self.entry, "competing": sorted(self.competing)}
        own = [self.column, self.family, self.unit, self.transform, self.codes[:2], self.exposure, self.time]
        return own + [further] * any(further.values())

    def response(self, values: Values) -> Floats:
        time, event = values[self.time], self.events(values)
        if not (self.entry or self.competing):
            return np.column_stack([time, event])
        entry = values.get(self.entry or "", np.zeros(len(time)))  # a site without late entry lists it as absent
        entry = np.where(entry == 0, FROM_THE_START, entry)
        other = (values[self.column] > 0) & ~event
        return np.column_stack([time, event & (entry < time), entry, other & (entry < time)])

    def events(self, values: Values) -> Flags:
        return np.asarray(values[self.column] == 1)

    def standard_scale(self, n: int, mean: float, deviation: float) -> tuple[float, float]:
        return 0.0, 1.0

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """2 (μ − δ + δ (log φ − η)), which sums to the loss. It depends on the other rows."""
        return np.apply_along_axis(RiskSets.of(y).losses, -1, eta)

    def linearise(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """With the baseline hazard held where it is, as for a count. An intercept stands for its level."""
        expected = RiskSets.of(y).weigh(eta).expected
        root = np.sqrt(np.maximum(expected, LEAST_WEIGHT))
        return root, (y[:, 1] - expected) / root

    def expansion(self, x: Floats, y: Floats, offset: Floats) -> Expand:
        order = np.argsort(y[:, 0], kind="stable")  # sums over risk sets then run through memory in order
        return partial(_expand, RiskSets.of(y[order]), x[order], order, {})

    @property
    def typical_levels(self) -> Floats:
        """A piece in which the figures gain no risk gets a twentieth of the mean hazard."""
        mean = self.rates @ np.diff(self.edges) / self.edges[-1]
        return np.asarray(np.log(np.maximum(self.rates, max(float(mean) / 20, 1e-200))))

    def bounded_score(self, y: Floats, eta: Floats, levels: Floats, clip: float) -> tuple[Floats, Floats]:
        """The event less its expected number, under a hazard that is constant between the `times`."""
        counted, expected = self._followed(y, eta, levels, clip, np.array([0, np.inf]))
        return (counted - expected[0]) / clip, expected[0] / clip

    def piece_scores(self, y: Floats, eta: Floats, levels: Floats, clip: float) -> tuple[Floats, Floats]:
        """The same, with a line for each piece of time."""
        counted, expected = self._followed(y, eta, levels, clip, self.edges)
        ended = np.searchsorted(self.edges[1:], y[:, 0]) == np.arange(len(levels))[:, None]
        return (counted * ended - expected) / clip, expected / clip

    def _followed(self, y: Floats, eta: Floats, levels: Floats, clip: float, cuts: Floats) -> tuple[Flags, Floats]:
        """Whether each row's event counts, and its expected events between each two of the `cuts`.

        Follow-up ends at the last of the `times`, or once a person's expected events reach the clip. That is censoring
        by what is known beforehand, so it adds no bias. A fifth column of y, if any, is when the person first entered.
        """
        sets, risk = RiskSets.of(y), np.exp(np.minimum(eta, _LARGEST_LOG_RISK))
        hazard = partial(np.interp, xp=self.edges, fp=self._cumulative(levels))
        begins, ends = hazard(sets.entry), hazard(sets.time)
        since = hazard(y[:, 4]) if y.shape[1] > 4 else begins
        running = risk * (np.clip(np.reshape(hazard(cuts), (-1, 1)), begins, ends) - since)
        counted = sets.event & (sets.time <= self.edges[-1]) & (running[-1] <= clip)
        return counted, np.diff(np.minimum(running, clip), axis=0)

    def own_residuals(self, y: Floats, weights: Floats) -> Residuals:
        return partial(_own_residuals, RiskSets.of(y), weights)

    def expected_score(self, shift: Floats, levels: Floats, clip: float, explained: float | None = None) -> Floats:
        followed = min(self._cumulative(levels)[-1], clip)
        return np.asarray(np.expm1(-shift) * np.expm1(-followed * np.exp(shift)) / clip)

    def information(self, levels: Floats) -> float:
        return float(-np.expm1(-self._cumulative(levels)[-1]))

    def level_weights(self, levels: Floats) -> Floats:
        events = 1e-300 - np.diff(np.exp(-self._cumulative(levels)))
        return np.asarray(events / events.sum())

    def clip_for(self, width: float) -> float:
        """An event alone is 1. Two hazards' scores share one bound, so they leave each other some room."""
        return max(1.0, 0.7 * width) * (1.15 if self.competing else 1.0)

    def _cumulative(self, levels: Floats) -> Floats:
        """The hazard that has been lived through by each of the `edges`."""
        return np.append(0.0, np.cumsum(np.exp(levels) * np.diff(self.edges)))


class CauseSpecific(Cox):
    """The event's own hazard, for which a competing cause is censoring."""

    of_hazard = " of the event's hazard"

    @property
    def hazards(self) -> dict[str, Outcome]:
        return {"": self}


class CompetingCauses(CauseSpecific):
    """The one hazard of all the competing causes, for which the event is censoring."""

    event_name = "a competing cause"
    of_hazard = " of the competing hazard"

    @property
    def effect(self) -> str:
        return f"log hazard of {plain(self.column)} being {' or '.join(map(plain, self.competing))}"

    def events(self, values: Values) -> Flags:
        return values[self.column] > 1


def _own_residuals(
    sets: RiskSets, weights: Floats, eta: Floats, level: float, clip: float
) -> tuple[Floats, Floats, Floats]:
    """Under the site's own baseline hazard, in which nobody counts for more than a few expected events.

    Follow-up fades out as a row's expected events μ grow: its event counts g = max(1 − μ / 2 clip, 0), less ∫g dμ.
    That weight is known beforehand, so it adds no bias, and the residual lies between −clip and 1.
    """
    counts = weights
    for _ in range(3):  # a row that swamps its risk sets gives up most of its count in each turn
        weighed = sets.weigh(eta + np.log(counts))
        counted, whole = (sets.lived(sets.per_time(w / weighed.denominators)) for w in (weights[sets.events], 1))
        expected = weighed.expected / counts * np.clip(counted / np.maximum(whole, 1e-300), 0, 1)
        counts, before = weights / np.maximum(expected / (_MOST_EXPECTED * clip), 1) ** 2, counts
        if np.array_equal(counts, before):
            break
    fading = np.maximum(1 - expected * np.exp(level) / (2 * clip), 0)
    faded = clip * (1 - fading**2)
    return sets.event * fading - faded, np.array(clip), np.maximum(faded, LEAST_WEIGHT)


def _expand(
    sets: RiskSets, x: Floats, order: Ints, folds: dict[bytes, RiskSets], theta: Floats | None, used: Flags | None
) -> tuple[Floats, Floats]:
    """`folds` keeps the risk sets of each choice of rows from one Newton step to the next."""
    theta = np.zeros(x.shape[1]) if theta is None else theta
    if used is None:
        return _expand_once(sets, x, theta)
    found = []
    for rows, at in zip(used[:, order], np.broadcast_to(theta, (len(used), x.shape[1])), strict=True):
        if (key := np.packbits(rows).tobytes()) not in folds:
            folds[key] = sets.take(rows)
        found.append(_expand_once(folds[key], x[rows], at))
    grams, losses = zip(*found, strict=True)
    return np.array(grams), np.array(losses)


def _expand_once(sets: RiskSets, x: Floats, theta: Floats) -> tuple[Floats, Floats]:
    """The information is Σ μxxᵀ over the rows, less Σ aaᵀ over the events, where a is the risk set's mean x."""
    eta = x @ theta
    weighed = sets.weigh(eta)
    information = weighted_gram(x, weighed.expected) - sets.squared_means(x, weighed)
    score = (sets.event - weighed.expected) @ x
    loss = 2 * np.sum(np.log(weighed.denominators) + weighed.shift - eta[sets.events])
    # The baseline hazard does the intercept's work. The column of ones gets the information that a count's would.
    ones = np.flatnonzero(x[0] == 1)
    ones = ones[(x[:, ones] == 1).all(axis=0)]
    information[ones, ones] = weight = max(len(sets.events), 1)
    score[ones], loss = -weight * theta[ones], loss + weight * np.sum(theta[ones] ** 2)
    slope = information @ theta + score
    return np.block([[information, slope[:, None]], [slope, loss + theta @ (slope + score)]]), np.asarray(loss)
