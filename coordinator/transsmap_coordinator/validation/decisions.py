"""What acting on a predicted risk would do: at one threshold, and as a decision curve."""

from typing import Self

import numpy as np

from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.uncertainty import Estimate, Figure, Reading
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.settings import Settings
from transsmap_shared.thresholds import FEW_PEOPLE

THRESHOLDS = np.r_[np.arange(1, 10) / 1000, np.arange(1, 100) / 100]
_ODDS = THRESHOLDS / (1 - THRESHOLDS)


class Classification(Settings):
    """A row is positive where its risk is at least the threshold. A figure is None where no row bears on it."""

    sensitivity: Estimate | None = None
    specificity: Estimate | None = None
    ppv: Estimate | None = None
    npv: Estimate | None = None

    @classmethod
    def of(cls, scored: Scored, threshold: float, level: float) -> Self:
        assert scored.known is not None
        (cases, controls), positive = scored.known, scored.predicted >= threshold

        def share(right: Flags, among: Floats) -> Estimate | None:
            if not among.any():
                return None
            found = Figure.ratio(among * right, among, scored.person)
            return Reading(found.value, found.error, scored.count(among > 0)).share(level)

        return cls(
            sensitivity=share(positive, cases),
            specificity=share(~positive, controls),
            ppv=share(cases > 0, (cases + controls) * positive),
            npv=share(controls > 0, (cases + controls) * ~positive),
        )


class NetBenefit(Settings):
    """Per row: true positives − false positives × threshold / (1 − threshold) (Vickers and Elkin)."""

    threshold: float
    model: float
    alone: float | None
    treat_all: float


def decision_curve(ours: Scored, alone: Scored | None) -> tuple[NetBenefit, ...]:
    """At every percent up to the highest predicted risk, and for a rare event at every tenth of the first."""
    if ours.known is None:
        return ()
    cases, controls = (each.mean() for each in ours.known)
    everyone, model = cases - controls * _ODDS, _net_benefit(ours)
    own = None if alone is None else _net_benefit(alone)
    wanted = ((0.01 if cases > 0.05 else 0) <= THRESHOLDS) & (max(ours.predicted.max(), 2 * cases) >= THRESHOLDS)
    return tuple(
        NetBenefit(
            threshold=THRESHOLDS[at], model=model[at], alone=None if own is None else own[at], treat_all=everyone[at]
        )
        for at in np.flatnonzero(wanted)
    )


def in_full_cells(curve: tuple[NetBenefit, ...], fits: list[Scored]) -> tuple[NetBenefit, ...]:
    """The points that may be published. Two neighbours give the outcomes of the people between them, so those
    must be many enough, as must the people above the last."""

    def full(low: float, high: float) -> bool:
        bands = (fit.take(np.flatnonzero((low <= fit.predicted) & (fit.predicted < high))) for fit in fits)
        return all(band.count() >= FEW_PEOPLE and band.has_events() for band in bands)

    kept: list[NetBenefit] = []
    for point in curve:
        if full(kept[-1].threshold if kept else 0.0, point.threshold) and full(point.threshold, np.inf):
            kept.append(point)
    return tuple(kept)


def _net_benefit(scored: Scored) -> Floats:
    assert scored.known is not None
    passed = np.searchsorted(THRESHOLDS, scored.predicted, "right")
    true, false = (np.bincount(passed, each, len(THRESHOLDS) + 1)[::-1].cumsum()[::-1][1:] for each in scored.known)
    return np.asarray((true - false * _ODDS) / len(passed))
