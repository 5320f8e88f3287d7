"""Figures for times to an event, which allow for censoring, late entry and competing causes."""

from dataclasses import replace

import numpy as np

from transsmap_coordinator.evidence.incidence import incidence
from transsmap_coordinator.evidence.uncertainty import Figure, People
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.rounding import round_step, rounded
from transsmap_shared.study.outcomes import RiskSets

_FOLLOWED = 0.4
"""The share of rows still followed at the default horizon, at least."""
_STRETCHES = 200  # enough for a cumulative incidence to about four digits


def centred(eta: Floats) -> Floats:
    """η about zero, where no exp(η) overflows or vanishes."""
    return np.asarray(np.clip(eta - np.median(eta), -100, 100))


def first_rows(sets: RiskSets, person: People) -> Ints:
    """For each start-stop row, the place of its person's first row. Any other row is its own first."""
    if person is None or not (sets.entry > 0).any():
        return np.arange(len(sets.time))
    order = np.argsort(sets.entry, kind="stable")
    _, first, owner = np.unique(person[order], return_index=True, return_inverse=True)
    found = np.empty_like(order)
    found[order] = order[first[owner]]
    return found


def horizon_of(sets: RiskSets, person: People = None) -> float:
    """A round time at which many are still followed, or yet to be; zero if most have no follow-up."""
    ends = np.full(len(sets.time), -1.0)
    np.maximum.at(ends, first_rows(sets, person), sets.time)
    if (late := float(np.quantile(ends[ends >= 0], 1 - _FOLLOWED))) <= 0:
        return 0.0
    step = round_step((late - max(min(sets.entry.min(), late * 0.999), 0)) / 2)
    return rounded(late // step * step, step)


def observed_risk(sets: RiskSets, at: float, person: People = None) -> Figure:
    """Aalen and Johansen's estimate of the risk of the event by `at`. With one cause, it is 1 − Kaplan–Meier.

    Its influences are the infinitesimal jackknife's, as in R. With one cause and no ids, the standard error is then
    Greenwood's times √(n / (n − 1)).
    """
    sets, at_risk, free = _until(sets, at)
    ours, ending = sets.counts, sets.counts + sets.swapped.counts
    gains = free[:-1] * ours / at_risk
    later = (gains.sum() - gains.cumsum()) / np.maximum(at_risk - ending, 1)
    influence = sets.lived((later * ending - gains) / at_risk)
    influence[sets.events] += (free[:-1] / at_risk - later)[sets.when]
    influence[sets.swapped.events] -= later[sets.swapped.when]
    return Figure.of(gains.sum(), influence, person)


def known_by(sets: RiskSets, at: float) -> tuple[Floats, Floats]:
    """Each row's weight as one with the event by `at`, and as one without: 1 / the chance of being seen at that point.

    Those without are the rows still followed at `at`, and those that a competing cause ended before. The weights' means
    are the Aalen–Johansen risk and its complement. Where times tie, events come before censoring.
    """
    sets, at_risk, free = _until(sets, at)
    ended, weights = np.flatnonzero(sets.event | sets.competing), np.zeros(len(sets.time))
    followed = (sets.entry < at) & (at <= sets.time)
    followed[ended] = False
    weights[followed] = free[-1] / max(np.count_nonzero(followed), 1)
    weights[ended] = (free[:-1] / at_risk)[sets.stop[ended] - 1]
    return len(weights) * weights * sets.event, len(weights) * weights * ~sets.event


def _until(sets: RiskSets, at: float) -> tuple[RiskSets, Floats, Floats]:
    """Without what happened after `at`; the rows at risk at each time; and the share free of every cause before each
    time, and after the last."""
    sets = replace(sets, event=sets.event & (sets.time <= at), competing=sets.competing & (sets.time <= at))
    at_risk = sets.at_risk()
    return sets, at_risk, np.cumprod(np.append(1.0, 1 - (sets.counts + sets.swapped.counts) / at_risk))


def risks_by(sets: RiskSets, etas: Floats, at: float, train: Flags | None = None) -> Floats:
    """Each row's risk from time zero to `at`, under the baseline hazards that the rows, or the `train` rows, give η.

    `etas` has a line for the event's hazard, and one for the competing causes' if there are any.
    """
    etas, train = np.array([centred(eta) for eta in etas]), np.ones(len(sets.time), bool) if train is None else train
    sets = sets.take(train)
    steps = [each.hazard(eta[train])[each.times <= at] for each, eta in zip([sets, sets.swapped], etas, strict=False)]
    hazards = np.pad(steps, [(0, 0), (1, 0)]).cumsum(axis=1)
    some = hazards[:, :: 1 + hazards.shape[1] // _STRETCHES]
    return np.asarray(incidence(some, np.exp(etas), np.zeros_like(etas), hazards[:, -1:])[0])


def concordance(sets: RiskSets, score: Floats, person: People = None) -> Figure:
    """Harrell's: of the pairs where it is known who had the event first, the share that `score` ranks so. 1/2 if none.

    A row counts only against the events after its entry. One that a competing cause ended will never have the event,
    so it counts against every later event too (Wolbers and others, 2009).
    """
    time, rank = np.where(sets.competing, np.inf, sets.time), np.unique(score, return_inverse=True)[1]
    late, events = np.flatnonzero(sets.entry > 0), sets.events
    places = 2 * np.unique(np.append(time, sets.entry[late]), return_inverse=True)[1] + 1
    places[events] -= 1  # an event comes before the censoring and the entries at its time
    totals = np.zeros((2, len(time)))
    for sign, rows, place in [(1, np.arange(len(time)), places[: len(time)]), (-1, late, places[len(time) :])]:
        # Each row is set against the events before it, and each event against the rows after it.
        order, before = np.argsort(place, kind="stable"), np.searchsorted(places[events], place)
        after = len(rows) - np.searchsorted(place[order], places[events], "right")
        totals[:, rows] += sign * np.array([before, before - _beaten(rank[events], before, rank[rows])])
        totals[:, events] += sign * np.array([after, _beaten(rank[rows[order[::-1]]], after, rank[events])])
    pairs, right = totals
    value = right.sum() / pairs.sum() if pairs.any() else 0.5
    return Figure.of(value, (right - value * pairs) / max(pairs.sum() / 2, 1), person)


def drift(sets: RiskSets, x: Floats, eta: Floats, person: People = None) -> Figure:
    """How much the log hazard ratio of x grows from the first event to the last: zero under proportional hazards.

    It is the slope of the Schoenfeld residuals on the rank of the event time (Grambsch and Therneau).
    """
    x, events, weighed = x - x.mean(), sets.counts, sets.weigh(eta)
    means, squares = (sets.efron_sums(each * weighed.risk) / weighed.denominators for each in (x, x**2))
    information = np.maximum(squares - means**2, 0)
    when = ((events.cumsum() - events / 2) / max(events.sum(), 1))[sets.when]
    when -= information @ when / max(information.sum(), 1e-300)
    moves = np.zeros(len(x))
    if (total := float(information @ when**2)) >= 1e-9 * (x @ x) / len(x) + 1e-300:
        moves[sets.events] = (x[sets.events] - means) * when / total
    return Figure.of(moves.sum(), moves, person)


def _beaten(ranks: Ints, stops: Ints, bounds: Ints) -> Floats:
    """For each stop and bound, how many of ranks[:stop] lie below the bound, with ties as half.

    One bit at a time from the top, the ranks are split stably by that bit, and each range follows its bound's bit.
    """
    below, starts = np.zeros(len(stops)), np.zeros(len(stops), np.intp)
    for bit in reversed(range(int(max(ranks.max(initial=0), bounds.max(initial=0))).bit_length())):
        low, high = ranks & 1 << bit == 0, bounds & 1 << bit != 0
        lows = np.concatenate([[0], low.cumsum()])
        first, last = lows[starts], lows[stops]
        below += high * (last - first)
        starts, stops = np.where(high, lows[-1] + starts - first, first), np.where(high, lows[-1] + stops - last, last)
        ranks = np.concatenate([ranks[low], ranks[~low]])
    return below + (stops - starts) / 2
