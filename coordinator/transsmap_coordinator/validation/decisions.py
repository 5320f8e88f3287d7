"""What acting on a predicted risk would do: at one threshold, and as a decision curve."""

from dataclasses import replace

import numpy as np

from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.uncertainty import Estimate, Figure
from transsmap_shared.arrays import Floats
from transsmap_shared.settings import Settings
from transsmap_shared.thresholds import FEW_PEOPLE

THRESHOLDS = np.r_[np.arange(1, 10) / 1000, np.arange(1, 100) / 100]
_ODDS = THRESHOLDS / (1 - THRESHOLDS)


def classification(scored: Scored, threshold: float, level: float) -> dict[str, Estimate]:
    """A row is positive where its risk is at least the threshold. A figure that no row bears on is left out."""
    assert scored.known is not None
    (cases, controls), positive = scored.known, scored.predicted >= threshold
    shares = {
        "sensitivity": (positive, cases),
        "specificity": (~positive, controls),
        "ppv": (cases > 0, (cases + controls) * positive),
        "npv": (controls > 0, (cases + controls) * ~positive),
    }
    found = {}
    for name, (right, among) in shares.items():
        if people := scored.count(among > 0):
            found[name] = replace(Figure.ratio(among * right, among, scored.person), people=people).share(level)
    return found


class NetBenefit(Settings):
    """Per row: true positives − false positives × threshold / (1 − threshold) (Vickers and Elkin)."""

    threshold: float
    model: float
    alone: float | None = None
    treat_all: float

    @property
    def line(self) -> list[str]:
        alone = "" if self.alone is None else f"{self.alone:.4f}"
        return [f"{self.threshold:.0%}", f"{self.model:.4f}", f"{self.treat_all:.4f}", alone]


def decision_curve(ours: Scored, alone: Scored | None) -> list[NetBenefit]:
    """At every percent up to the highest predicted risk, and for a rare event at every tenth of the first."""
    if ours.known is None:
        return []
    cases, controls = (each.mean() for each in ours.known)
    lines = {"threshold": THRESHOLDS, "treat_all": cases - controls * _ODDS}
    for name, fit in {"model": ours, "alone": alone}.items():
        if fit:
            true, false = (_acted_on(fit.predicted, weights) for weights in ours.known)
            lines[name] = true - false * _ODDS
    wanted = ((0.01 if cases > 0.05 else 0) <= THRESHOLDS) & (max(ours.predicted.max(), 2 * cases) >= THRESHOLDS)
    return [NetBenefit(**{name: line[at] for name, line in lines.items()}) for at in np.flatnonzero(wanted)]


def in_full_cells(curve: list[NetBenefit], fits: list[Scored]) -> list[NetBenefit]:
    """The points that may be published. Two neighbours give the outcomes of the people between them, so those
    must be many enough, as must the people above the last."""

    def full(low: float, high: float) -> bool:
        bands = (fit.take((low <= fit.predicted) & (fit.predicted < high)) for fit in fits)
        return all(band.count() >= FEW_PEOPLE and band.has_events() for band in bands)

    kept: list[NetBenefit] = []
    for point in curve:
        if full(kept[-1].threshold if kept else 0.0, point.threshold) and full(point.threshold, np.inf):
            kept.append(point)
    return kept


def _acted_on(risks: Floats, weights: Floats) -> Floats:
    """Per row, the weight of those whose risk reaches each threshold."""
    passed = np.searchsorted(THRESHOLDS, risks, "right")
    return np.asarray(np.bincount(passed, weights, len(THRESHOLDS) + 1)[::-1].cumsum()[::-1][1:] / len(risks))
