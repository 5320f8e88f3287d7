"""A plot of the outcome against each column, for its owner's eyes: it shows single rows."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from transsmap_coordinator.evidence import uncertainty
from transsmap_coordinator.evidence.metrics import even_bins
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import ConfigError, TableError, require_extra, warn
from transsmap_shared.files import PathLike, replacing
from transsmap_shared.regression.design import modelled, offset_of
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows
from transsmap_shared.wording import plain, with_unit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")
MOST_PANELS = 48

_MOST_DOTS = 2000
_MOST_GROUPS = 12
_MOST_LABELS = 20
_BLUE, _ORANGE, _GREY = "#0b66a3", "#c2620a", "#8b96a3"


def plot_columns(data: Dataset, path: PathLike) -> None:
    """One panel a column. Where the group means bend away from the dashed line, the column needs a curve."""
    require_extra("plots", "matplotlib", "A plot")
    from matplotlib import rc_context

    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ConfigError(f"Cannot tell the plot's format from {path}. End its name in one of {', '.join(FORMATS)}.")
    if not data.n:
        raise TableError(f"There is nothing to plot: {data.shortfall}.")
    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each letter that the font lacks
        figure = draw_columns(data)
        with replacing(path) as scratch:
            figure.savefig(scratch, format=suffix[1:], dpi=110)


def draw_columns(data: Dataset) -> "Figure":
    from matplotlib.figure import Figure

    study, rows, names = data.study, data.collect(data.sampled), _columns(data.study)
    person = np.arange(len(rows)) if data.person is None else data.person[data.sampled]
    across = min(len(names), 4)
    down, hazards = -(-len(names) // across), study.hazards.values()
    figure = Figure(figsize=(max(3.1 * across, 7), 2.5 * down * len(hazards) + 0.7), layout="constrained")
    for part, view in zip(figure.subfigures(len(hazards), squeeze=False).ravel(), hazards, strict=True):
        panels, outcomes = part.subplots(down, across, squeeze=False).ravel(), _Outcomes(view, rows, person)
        for panel, name in zip(panels, names, strict=False):
            _draw(panel, study, name, modelled(study, rows, name), outcomes)
        for panel in panels[len(names) :]:
            panel.remove()
        part.supylabel(_short(view.outcome.effect), fontsize="medium")
    counted = f"a sample of {len(rows):,} of {data.n:,}" if len(rows) < data.n else f"{data.n:,}"
    figure.suptitle(
        f"{_short(study.name)}: the outcome against each column, on {counted} rows\n"
        "Blue: group means ± 2 standard errors. Where they leave the dashed line, consider knots or [smooth]."
    )
    return figure


def _columns(study: Study) -> list[str]:
    """Curves, then numbers, then categories, which have no choice to make."""
    variables = {name: each for name, each in study.predictors.items() if each.role != "exposure"}
    curved = {*study.smooth, *study.curves}
    names = sorted(variables, key=lambda name: (name not in curved, bool(variables[name].levels)))
    if len(names) > MOST_PANELS:
        warn(f"The plot shows {MOST_PANELS} of {len(names):,} columns. To see the rest, list them first in the study.")
    return names[:MOST_PANELS]


class _Outcomes:
    """A time to an event is a count, whose exposure is the cumulative hazard that the row lived through."""

    def __init__(self, study: Study, rows: Rows, person: Ints) -> None:
        self.outcome, self.person = study.outcome, person
        self.y, self.exposure = study.outcome.response(rows.values), np.exp(offset_of(study, rows))
        if sets := study.outcome.risk_sets(self.y):
            self.y = sets.event.astype(float)
            self.exposure = np.maximum(sets.weigh(np.zeros(len(rows))).expected, 1 / len(rows))

    def among(self, group: Ints) -> tuple[float, float]:
        """The mean and its standard error, on the scale where a linear term is a straight line."""
        y, exposure, person = self.y[group], self.exposure[group], self.person[group]
        if self.outcome.quadratic:
            return float(y.mean()), uncertainty.Figure.mean(y, person).error
        # Half an event keeps the logarithm finite in a group without any.
        events = float(y.sum()) + 0.5
        rate = events / (len(y) + 1 if self.outcome.binary else exposure.sum())
        error = uncertainty.Figure.mean(y - rate * exposure, person).error * len(y) / events
        if self.outcome.binary:
            return float(logit(rate)), max(error / (1 - rate), (events * (1 - rate)) ** -0.5)
        return float(np.log(rate)), max(error, events**-0.5)


def _draw(panel: "Axes", study: Study, name: str, x: Floats, outcomes: _Outcomes) -> None:
    variable, known, gaps = study.variables[name], np.flatnonzero(~np.isnan(x)), np.flatnonzero(np.isnan(x))
    distinct = np.unique(x[known])
    discrete = bool(variable.levels) or len(distinct) <= _MOST_GROUPS
    # Equal values stay together: split by the rows' order, they would show that order.
    bins = even_bins(x[known], outcomes.person[known], _MOST_GROUPS)
    place = np.searchsorted(distinct if discrete else [x[known[at[-1]]] for at in bins], x[known])
    groups = [known[place == each] for each in np.unique(place)]
    if study.outcome.quadratic:
        random = np.random.default_rng(0)
        some = random.permutation(known)[:_MOST_DOTS]
        gap = np.diff(distinct).min() if discrete and len(distinct) > 1 else 0.0
        jitter = gap * random.uniform(-0.15, 0.15, len(some))
        panel.plot(x[some] + jitter, outcomes.y[some], ".", color=_GREY, alpha=0.3, ms=3)
    centres = np.array([x[at].mean() for at in groups])
    means, errors = np.array([outcomes.among(at) for at in groups]).reshape(-1, 2).T
    panel.errorbar(centres, means, 2 * errors, fmt="o", color=_BLUE, ms=4, elinewidth=1, zorder=3)
    knots = np.array(study.linear[name].knots if name in study.curves else [], float)
    if variable.levels:
        _label_levels(panel, variable.levels)
    elif len(groups) > 1:
        _draw_line(panel, centres, means, np.sqrt([*map(len, groups)]), np.log(knots) if variable.log else knots)
    if len(gaps):
        panel.axhline(outcomes.among(gaps)[0], color=_BLUE, linestyle=":", linewidth=1)
        panel.set_title(f"dotted: {len(gaps):,} without a value", loc="left", fontsize="small", color=_BLUE)
    panel.set_xlabel(_short(with_unit(f"{'log ' * variable.log}{plain(name)}", variable.unit)))
    panel.set_title("knots" if len(knots) else f"[{variable.role}]", loc="right", fontsize="small", color=_GREY)
    panel.spines[["top", "right"]].set_visible(False)


def _draw_line(panel: "Axes", x: Floats, y: Floats, weights: Floats, knots: Floats) -> None:
    """The least-squares line through the groups, which bends at each knot among them."""
    corners = np.r_[x[0], knots[(x[0] < knots) & (knots < x[-1])], x[-1]]
    tents = np.column_stack([np.interp(x, corners, peak) for peak in np.eye(len(corners))])
    heights = y.mean() + np.linalg.lstsq(tents * weights[:, None], (y - y.mean()) * weights, rcond=1e-3)[0]
    panel.plot(corners, heights, "--", color=_ORANGE, zorder=2.5)
    panel.plot(corners[1:-1], heights[1:-1], "D", color=_ORANGE, ms=4, zorder=2.5)
    panel.locator_params(axis="x", nbins=5)


def _label_levels(panel: "Axes", levels: tuple[str, ...]) -> None:
    places = range(0, len(levels), -(-len(levels) // _MOST_LABELS))
    labels = [_short(plain(levels[at]), 14) for at in places]
    crowded = max(map(len, labels)) * len(labels) > 36
    panel.set_xticks(places, labels, rotation=40 * crowded, ha="right" if crowded else "center")
    panel.set_xlim(-0.6, len(levels) - 0.4)


def _short(label: str, most: int = 40) -> str:
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"
