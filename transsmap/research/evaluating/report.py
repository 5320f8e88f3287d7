"""An evaluation as one HTML page: the paper's Figure 3, Table 2 and Figure 13."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from transsmap.research.evaluating.findings import CONFIDENTIAL, Findings
from transsmap.research.methods.catalogue import ALONE, METHODS, OURS
from transsmap_coordinator.report.charts import Axis
from transsmap_coordinator.report.page import templates
from transsmap_shared.wording import duration

MOST_SITES = 24
"""In the matrix and the network. Beyond that, the largest are shown."""

_OFF_SCALE = 2.5  # a method whose median error is this many times the target's alone does not stretch the axis
_RADIUS = 215


@dataclass(frozen=True)
class Boxes:
    axis: Axis
    quantiles: Mapping[str, Sequence[float]]
    """By method: at 5, 25, 50, 75 and 95%."""

    @classmethod
    def of(cls, frame: pl.DataFrame, column: str, title: str) -> "Boxes":
        quantiles = {
            part["method"][0]: np.quantile(part[column].to_numpy(), [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
            for part in frame.partition_by("method")
        }
        limit = _OFF_SCALE * quantiles[ALONE][2]
        shown = [min(q, max(limit, box[3])) for box in quantiles.values() if box[2] <= limit for q in box]
        return cls(Axis.over(shown, title), quantiles)


@dataclass(frozen=True)
class Node:
    name: str
    place: complex
    """On the unit circle."""
    own: float | None
    """Its own mean weight, if it was a target."""

    @property
    def radius(self) -> float:
        return float(5 + 17 * np.sqrt(self.own or 0.0))


def render_evaluation(evaluation: Findings) -> str:
    largest = {site.name for site in sorted(evaluation.sites, key=lambda site: -site.rows)[:MOST_SITES]}
    names = [site.name for site in evaluation.sites if site.name in largest]
    weights = {(target, source): weight for target, source, weight in evaluation.weights.iter_rows()}
    nodes = [
        Node(name, complex(-1j * np.exp(2j * np.pi * at / len(names))), weights.get((name, name)))
        for at, name in enumerate(names)
    ]
    least = 0.05 if len(nodes) <= 8 else 0.1
    by_site, span = evaluation.errors.partition_by("site"), evaluation.interval
    page = templates(__package__).get_template("evaluation.html")
    return page.render(
        evaluation=evaluation,
        notice=CONFIDENTIAL,
        change=span and Axis.over([0, span.low - 1, span.high - 1], shares=True),
        duration=duration,
        methods=METHODS,
        tones={ALONE: "alone", **dict.fromkeys(OURS, "ours")},
        overall=evaluation.targets and Boxes.of(evaluation.ratios, "ratio", "error ÷ the site's error alone"),
        boxes={part["site"][0]: Boxes.of(part, "error", evaluation.metric) for part in by_site},
        ratios=dict(evaluation.ratios.filter(method=evaluation.protocol.weighted).select("site", "ratio").iter_rows()),
        weights=weights,
        nodes=nodes,
        radius=_RADIUS,
        least=least,
        arrows=sorted(_arrows(nodes, weights, least)),
    )


def _arrows(
    nodes: Sequence[Node], weights: Mapping[tuple[str, str], float], least: float
) -> Iterator[tuple[float, str, str, str]]:
    """Each one's weight, source, target and path.

    It is bent to one side, so that the two between a pair of sites lie apart, and stops short for its head.
    """
    for target in nodes:
        for source in nodes:
            if source is not target and (weight := weights.get((target.name, source.name), 0.0)) >= least:
                start, end = _RADIUS * source.place, _RADIUS * target.place
                bend = 0.4 * (start + end) + 0.12j * (end - start)
                end += (bend - end) * (target.radius + 13) / abs(bend - end)
                first, middle, last = (f"{point.real:.1f},{point.imag:.1f}" for point in (start, bend, end))
                yield weight, source.name, target.name, f"M{first}Q{middle} {last}"
