"""How often the verdict is "helped" for useless and for honest sources, and how often prediction intervals cover.

    python benchmarks/verdict.py

Needs the 'bench' extra. Every draw is seeded.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from bad_sources import cases, spoiled
from real_tables import Split, print_table
from threadpoolctl import threadpool_limits

import transsmap


def covered(split: Split, model: transsmap.Model) -> float:
    lower, upper = model.predict_interval(split.test)
    y = split.test["drawn" if "drawn" in split.test.columns else split.study.outcome.column].to_numpy()
    return float(np.mean((lower <= y) & (y <= upper)))


def verdicts() -> Iterator[list[str]]:
    yield [
        "Target",
        "helped, sources of noise",
        "helped, honest sources",
        "too few to judge",
        "90% intervals cover",
    ]
    for name, made in cases():
        useless = [split.fit(spoiled(split, "noise", 5)).evidence.verdict.word for split in made]
        models = [split.fit(split.sources) for split in made]
        honest = [model.evidence.verdict.word for model in models]
        shares = [useless.count("helped"), honest.count("helped"), honest.count("too few to judge")]
        inside = [covered(*each) for each in zip(made, models, strict=True) if each[1].evidence.intervals]
        yield [name, *(f"{count / len(made):.0%}" for count in shares), f"{np.mean(inside):.1%}" if inside else ""]


if __name__ == "__main__":
    warnings.simplefilter("ignore", transsmap.TranssmapWarning)
    with threadpool_limits(1):
        print_table(verdicts())
