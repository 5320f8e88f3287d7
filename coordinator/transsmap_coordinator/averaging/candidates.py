"""The candidates that the weights choose between, under `paper` and `refit`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from transsmap_coordinator.averaging.crossval import Candidates, Folded
from transsmap_coordinator.averaging.panel import Panel
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.regression.solvers import Prior


@dataclass(frozen=True)
class Posterior:
    """A fit under one prior, and its share in a mixture."""

    share: float
    prior: Prior
    theta: Floats
    gram: Floats
    """Of the loss near θ."""
    dispersion: float


@dataclass(frozen=True)
class Shortlist:
    """A method's candidates, and the sources that have any. Without sources, `own` is all there is."""

    target: Folded
    """The rows that they are judged on."""
    panel: Panel
    own: Candidates
    borrowed: list[Candidates]
    lead: list[Candidates] = field(default_factory=list)
    penalty: float = 0.0
    """On moving the weights off the first candidate: the lead if there is one, and else the first of `own`."""
    posteriors: list[Posterior] = field(default_factory=list)
    """The fits that the first candidate mixes. The last uses no source."""
    again: Callable[[Folded], "Shortlist"] | None = None
    """The same for a part of the rows, without choosing the penalties and priors again."""


def paper(target: Folded, panel: Panel) -> Shortlist:
    """The paper's Algorithm 1: the target's own fit, with β replaced by a source's wherever it released one."""
    basis, ours, swapped = target.basis, target.own_thetas, []
    for batch in target.batches(np.arange(len(panel))):
        change = np.nan_to_num(panel.beta[batch] - ours[..., : basis.p])
        thetas = ours.repeat(len(batch), axis=1)
        thetas[..., : basis.p] += change
        thetas[..., basis.p] += change @ (basis.centre / basis.scale)  # the intercept that stays is the one at x = 0
        swapped.append(target.candidates(thetas, panel.credit(batch)))
    return Shortlist(target, panel, own(target, ours, panel), swapped)


def refit(target: Folded, panel: Panel) -> Shortlist:
    """β held at a source's, and the rest fitted again."""
    held = target.refit(target.own_prior, panel.beta)
    return Shortlist(target, panel, own(target, target.own_thetas, panel), borrowed(target, held, panel))


def own(target: Folded, thetas: Floats, panel: Panel) -> Candidates:
    return target.candidates(thetas, panel.credit(np.full(thetas.shape[1], -1)))


def borrowed(target: Folded, fits: Iterator[tuple[Ints, Floats]], panel: Panel) -> list[Candidates]:
    return [target.candidates(thetas, panel.credit(batch)) for batch, thetas in fits]
