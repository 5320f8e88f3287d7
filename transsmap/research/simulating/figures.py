"""The paper's figures, drawn from a simulation's results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from transsmap.research.simulating.experiments import OTHER_FOLDS, experiment
from transsmap_shared.files import PathLike, replacing

# Colour, marker and line. Ours are blue and solid, and the target alone is orange, as in the reports.
_STYLES = {
    "auto": ("#0b66a3", "o", "-"),
    "refit": ("#56b4e9", "D", "-"),
    "trans-smap": ("#1b2430", "s", "-"),
    "target-only": ("#c2620a", "^", "--"),
    "simple-average": ("#009e73", "v", ":"),
    "smoothed-bic": ("#8b96a3", "x", ":"),
    "smoothed-aic": ("#566170", "+", ":"),
    "pooled": ("#cc79a7", "P", "-."),
    "trans-lasso": ("#7b4fb0", "<", "--"),
    "trans-glm": ("#b8a000", ">", "--"),
    **{name: (colour, "s", "--") for name, colour in zip(OTHER_FOLDS, ("#56b4e9", "#009e73", "#a3320b"), strict=True)},
}
_ROLES = {
    "target": "#c2620a",
    "source with the target's β": "#0b66a3",
    "source with β + 0.02": "#8fc1e3",
    "source with β + 0.02 that omits a column": "#8b96a3",
    "source with β + 0.3": "#a3320b",
}


def draw(results: pl.DataFrame) -> Figure:
    figure = Figure(layout="constrained")
    drawings = {1: _weights, 2: _informative, 4: _scaled_errors, 5: _scaled_errors, 6: _folds}
    drawings[results["figure"][0]](figure, results)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def save_figure(results: pl.DataFrame, path: PathLike) -> None:
    """The kind of picture follows the file's ending: .png, .svg or .pdf."""
    with replacing(path, private=False) as scratch:
        draw(results).savefig(scratch, format=Path(path).suffix.lower()[1:], dpi=100)


def _weights(figure: Figure, results: pl.DataFrame) -> None:
    cells = {len(cell.scenario.sources): cell.scenario for cell in experiment("figure", 1).cells}
    for axes, panel in _panels(figure, results, ["sources", "method"], "mean weight"):
        scenario = cells[panel["sources"][0]]
        roles = ["target"]
        for source in scenario.sources:
            shift = source.beta[0] - scenario.target.beta[0]
            role = f"source with β + {shift:g}" if shift else "source with the target's β"
            roles.append(role + " that omits a column" * bool(source.omitted))
        layers = zip(roles, panel.partition_by("metric"), strict=True)
        roles, sites = map(list, zip(*sorted(layers, key=lambda layer: list(_ROLES).index(layer[0])), strict=True))
        colours, means = [_ROLES[role] for role in roles], [site["mean"] for site in sites]
        axes.stackplot(sites[0]["r2"], means, colors=colours, labels=roles, edgecolor="white", linewidth=0.5)
        axes.set(xlim=(0.1, 0.9), ylim=(0, 1))
    _legend(figure, 3)


def _informative(figure: Figure, results: pl.DataFrame) -> None:
    figure.set_size_inches(8, 3.6)
    for axes, panel in zip(figure.subplots(1, 2, sharey=True), results.partition_by("sources"), strict=True):
        _lines(axes, panel, "n0")
        axes.axhline(1, color="#8b96a3", linewidth=0.8)
        axes.set(title=f"{panel['sources'][0]} sources", xlabel="rows at each site", xticks=panel["n0"].unique())
    figure.axes[0].set_ylabel("weight on the informative sites")
    _legend(figure, 3)


def _scaled_errors(figure: Figure, results: pl.DataFrame) -> None:
    reference = pl.col("mean").filter(pl.col("method") == "trans-smap").first().over("sources", "target", "n0", "r2")
    scaled = results.with_columns(pl.col("mean") / reference)
    for axes, panel in _panels(figure, scaled, ["sources", "target"], "MSE ÷ trans-smap's"):
        _lines(axes, panel, "r2")
        _log_scale(axes, (0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20))
    _legend(figure, 5)


def _folds(figure: Figure, results: pl.DataFrame) -> None:
    figure.set_size_inches(11, 4.4)
    errors = results.filter(metric="mse")
    ours = errors.filter(pl.col("method").is_in(results.filter(metric="seconds")["method"].to_list()))
    times = results.filter(metric="seconds").with_columns(pl.col("mean") * 1000)
    panels = {"(a) MSE, all methods": errors, "(b) MSE by folds": ours, "(c) the target's CPU time, ms": times}
    for axes, (title, panel) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        _lines(axes, panel, "n0")
        axes.set(title=title, xlabel="the target's rows", xticks=(150, 300, 500))
        if panel is errors:
            _log_scale(axes, (0.005, 0.01, 0.02, 0.05, 0.1, 0.2))
        else:
            axes.set_ylim(bottom=0)
    _legend(figure, 6)


def _panels(figure: Figure, results: pl.DataFrame, by: list[str], measure: str) -> Iterator[tuple[Axes, pl.DataFrame]]:
    """A row for each value of `by`, a column for each n0, and R² along each."""
    rows = results.partition_by(by)
    figure.set_size_inches(10, 0.8 + 2.4 * len(rows))
    for line, row in zip(figure.subplots(len(rows), 3, sharex=True, sharey=True, squeeze=False), rows, strict=True):
        sources, which = row.select(by).row(0)
        line[0].set_ylabel(measure)
        for axes, panel in zip(line, row.partition_by("n0"), strict=True):
            axes.set_title(f"{sources} sources, {which}, n₀ = {panel['n0'][0]}", fontsize=10)
            axes.set(xlabel="R²" if row is rows[-1] else "", xticks=(0.1, 0.3, 0.5, 0.7, 0.9))
            yield axes, panel


def _lines(axes: Axes, panel: pl.DataFrame, along: str) -> None:
    for line in reversed(panel.partition_by("method")):  # ours come first, and go on top
        colour, marker, dashes = _STYLES[method := line["method"][0]]
        axes.plot(line[along], line["mean"], color=colour, marker=marker, linestyle=dashes, markersize=4, label=method)
    axes.grid(color="#dde2e8", linewidth=0.6)


def _log_scale(axes: Axes, ticks: tuple[float, ...]) -> None:
    axes.set_yscale("log")
    axes.yaxis.set(major_locator=FixedLocator(ticks), major_formatter="{x:g}", minor_locator=NullLocator())


def _legend(figure: Figure, columns: int) -> None:
    found: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        found |= zip(labels, handles, strict=True)
    names = [name for name in (*_STYLES, *_ROLES) if name in found]
    figure.legend([found[name] for name in names], names, loc="outside lower center", ncols=columns, frameon=False)
