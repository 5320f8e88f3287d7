"""Our numbers beside the paper's."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import polars as pl

from transsmap.research.simulating.simulation import Simulation
from transsmap_shared.wording import Block, Heading, Listing, counted, in_terminal

TOLERANCE = 0.1
ROUNDING = 0.0005

_SWAPPED = (pl.col("table") == 8) & (pl.col("sources") == 6) & (pl.col("target") == "correct")
_SWAP_NOTE = (
    "With six sources and a correct target, the paper prints n0 = 300, 500, 150 in that order. It is put right."
)


def printed() -> pl.DataFrame:
    """Every mean and standard deviation as the paper prints it. NOTICE.md gives the credit."""
    return pl.read_csv(files("transsmap.research").joinpath("tables.csv").read_bytes(), infer_schema_length=None)


def beside_printed(results: pl.DataFrame) -> pl.DataFrame:
    """A table's results with `printed`, the paper's mean, and whether ours `agrees` within 10% plus rounding."""
    n0 = pl.when(_SWAPPED).then(pl.col("n0").replace({150: 300, 300: 500, 500: 150})).otherwise("n0")
    paper = printed().with_columns(n0=n0).drop("sd").rename({"mean": "printed"})
    keys = [name for name in paper.columns if name != "printed"]
    ours = results.cast({name: paper.schema[name] for name in keys})
    gap = (pl.col("mean") - pl.col("printed")).abs()
    joined = ours.join(paper, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return joined.with_columns(agrees=gap <= TOLERANCE * pl.col("printed") + ROUNDING)


def describe(run: Simulation) -> str:
    """The means as text, laid out like the paper's tables."""
    counts = sorted(set(run.replications.values()), reverse=True)
    fewer = "".join(
        f"; {count} for {' and '.join(name for name, own in run.replications.items() if own == count)}"
        for count in counts[1:]
    )
    title = f"{run.kind.title()} {run.number}: means over {counted(counts[0], 'replication')}{fewer}."
    if run.kind == "figure":
        return in_terminal([title, *_blocks(run.results)])
    results = beside_printed(run.results)
    notes = []
    if compared := results["agrees"].count():
        title += " The paper's are in brackets."
        agree = results["agrees"].sum()
        notes.append(f"{agree} of {compared} agree with the paper within {TOLERANCE:.0%} plus rounding.")
        notes += ["The others have a *."] if agree < compared else []
        notes += [_SWAP_NOTE] if results.filter(_SWAPPED).height else []
    return in_terminal([title, *_blocks(results), " ".join(notes)])


def _blocks(results: pl.DataFrame) -> Iterator[Block]:
    varying = [name for name in results.columns if results[name].n_unique() > 1]
    across = next(name for name in ("r2", "domain", "n0", "target") if name in varying)
    apart = ["sigma"] if across == "domain" else ["sources", "target", "n0", "delta", "metric"]
    groups = [name for name in apart if name in varying and name != across]
    for block in results.partition_by(groups) if groups else [results]:
        lines = block.partition_by("method")
        header = ["", *(f"{across} {value}" for value in lines[0][across])]
        rows = [[line["method"][0], *map(_cell, line.iter_rows(named=True))] for line in lines]
        yield Heading(", ".join(f"{name} {block[name][0]}" for name in dict.fromkeys([*groups, "metric"])))
        yield Listing(header, rows, numeric=0)


def _cell(row: dict[str, Any]) -> str:
    if row.get("printed") is None:
        return f"{row['mean']:.4f}"
    return f"{row['mean']:.4f} ({row['printed']:.3f}){'' if row['agrees'] else '*'}"
