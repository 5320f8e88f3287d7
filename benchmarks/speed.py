"""Speed and memory on the paper's design, each as a ratio within this run.

    python benchmarks/speed.py [--busy] [PART...]

The parts are million, events, survival, growth, folds, terms, wide, small, sources, private, rival, files
and start.

Needs the 'bench' extra, and R with mgcv and survival (Debian's r-cran-mgcv and r-cran-survival).
Each time is the least of several runs. On a machine with other work, --busy counts processor time instead of the
clock's, repeats nothing that has had a second of it, and leaves out R. Set OPENBLAS_NUM_THREADS=1 with it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import network
import numpy as np
import peers
import polars as pl
import tomli_w
from scipy.special import expit

import transsmap
from transsmap.drafting.figures import with_figures
from transsmap.studies import Site, additive
from transsmap_coordinator.averaging.auto import auto
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.target import Target
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.regression.basis import Basis

MILLION = 1_000_000
BUSY = "--busy" in sys.argv
WITH_R = not BUSY and shutil.which("Rscript")
COMMAND = [sys.executable, "-m", "transsmap"]


@dataclass(frozen=True)
class Line:
    work: str
    ours: float
    peer: str
    theirs: float
    most: float
    """The largest ratio that meets the target."""
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        cells = [self.work, self._amount(self.ours), self.peer, self._amount(self.theirs), f"{ratio:.3g}"]
        return f"| {' | '.join(cells)} | {self.most:.3g}{'' if ratio <= self.most else ', **missed**'} |"

    def _amount(self, value: float) -> str:
        return f"{value * 1000:.3g} ms" if self.unit == "s" and value < 0.1 else f"{value:.4g} {self.unit}"


def clock() -> float:
    return time.process_time() + sum(os.times()[2:4]) if BUSY else time.perf_counter()


def seconds(work: Callable[[], object], runs: int = 5) -> float:
    times: list[float] = []
    while len(times) < runs and not (BUSY and sum(times) > 1):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def study_of(
    table: pl.DataFrame, family: str = "gaussian", *, df: int | None = None, **keys: object
) -> transsmap.Study:
    """Each x is linear, and each z smooth."""
    outcome = {"column": "y", "family": family} | ({"time": "days"} if "days" in table.columns else {})
    linear, smooth = ([name for name in table.columns if name[0] == letter] for letter in "xz")
    content = {
        "name": "simulated",
        "outcome": outcome,
        "linear": {name: {} for name in linear},
        "smooth": {name: {"df": df} for name in smooth},
    }
    return transsmap.Study.from_dict(content | keys)


def with_outcome(table: pl.DataFrame, mean: Floats, family: str) -> pl.DataFrame:
    rng, eta = np.random.default_rng(len(table)), (mean - mean.mean()) / 2
    days, ends = rng.exponential(500 * np.exp(-np.maximum(eta, -10))), rng.uniform(0, 1500, len(eta))
    columns = {
        "gaussian": {"y": mean + rng.normal(size=len(eta)) / 2},
        "binomial": {"y": rng.binomial(1, expit(eta))},
        "poisson": {"y": rng.poisson(np.exp(np.minimum(eta, 10)))},
        "cox": {"y": (days <= ends).astype(int), "days": np.ceil(np.minimum(days, ends))},
    }
    return table.with_columns(**columns[family])


def drawn(rows: int, family: str, seed: int = 0) -> pl.DataFrame:
    site = large(rows, seed)
    return with_outcome(site.table, site.mean, family)


def shaped(rows: int, linear: int, smooth: int, family: str, seed: int = 0, *, heavy: bool = False) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    x, z = rng.standard_t(2 if heavy else 1000, size=(linear, rows)), rng.random((smooth, rows))
    table = pl.DataFrame({f"x{j}": each for j, each in enumerate(x)} | {f"z{j}": each for j, each in enumerate(z)})
    return with_outcome(table, x[:6].sum(axis=0) / 2 + np.sin(3 * z[::2]).sum(axis=0), family)


def whole_fit(study: transsmap.Study, tables: list[pl.DataFrame], runs: int = 3, folds: int | str = 5) -> float:
    """The time of `auto` with its evidence on the first table, borrowing from the others."""
    sources = [transsmap.release(study, table, f"site{m}") for m, table in enumerate(tables[1:])]
    return seconds(lambda: transsmap.fit(study, tables[0], sources, folds=folds).evidence, runs)


def fit_of(rows: int, family: str, folds: int | str = 5) -> float:
    tables = [drawn(rows, family), *(drawn(2000, family, seed) for seed in (1, 2, 3))]
    return whole_fit(study_of(tables[0], family), tables, folds=folds)


def fit_with_wards(count: int) -> float:
    """A local category with so many levels, each with an effect of its own."""
    rng, table, sources = np.random.default_rng(0), drawn(5000, "gaussian"), releases()
    ward = rng.integers(count, size=len(table))
    table = table.with_columns(pl.col("y") + rng.normal(size=count)[ward] / 2, ward=ward.astype(str))
    study = study_of(table, local={"ward": {"levels": [str(each) for each in range(count)]}})
    return seconds(lambda: transsmap.fit(study, table, sources).evidence, 3)


def release_of(table: pl.DataFrame, family: str = "gaussian") -> float:
    return seconds(partial(transsmap.release, study_of(table, family), table, "site"), 3)


def releases(count: int = 3) -> list[transsmap.Release]:
    """The paper's three sources, drawn again until there are enough."""
    sites = [site for seed in range(-(-count // 3)) for site in additive().draw(seed=seed).sources]
    return [transsmap.release(site.study, site.table, f"site{m}") for m, site in enumerate(sites[:count])]


def large(rows: int = MILLION, seed: int = 0) -> Site:
    return additive(n0=rows, source_rows=100).draw(seed=seed).target


def million() -> Iterator[Line]:
    site, sources = large(), releases()
    table, fixed, automatic = site.table, study_of(site.table, df=3), study_of(site.table)
    base = seconds(partial(peers.one_pass, table))
    refit = seconds(lambda: transsmap.fit(fixed, table, sources, method="refit"))
    yield Line("`fit` with `refit`, a million rows", refit, "the one pass", base, 3)
    auto = seconds(lambda: transsmap.fit(automatic, table, sources).evidence)
    yield Line("`fit` with `auto` and its evidence, a million rows", auto, "the one pass", base, 8)
    release = seconds(lambda: transsmap.release(automatic, table, "site"))
    yield Line("`release`, a million rows", release, "the one pass", base, 3)
    if WITH_R:
        yield Line("`release`, a million rows", release, "`bam`", peers.bam_seconds(table, "gaussian"), 1 / 3)


def our_matrix(table: pl.DataFrame, family: str) -> Floats:
    data = load_dataset(study_of(table, family), table)
    basis = Basis.of(data)
    return np.delete(basis.design(data.collect(np.ones(data.n, bool))).matrix, basis.p, axis=1)


def events() -> Iterator[Line]:
    table = drawn(MILLION, "binomial")
    work, ours = "Yes/no `release`, a million rows", release_of(table, "binomial")
    glum = seconds(partial(peers.glum_fit, our_matrix(table, "binomial"), table["y"].to_numpy()), 3)
    yield Line(work, ours, "glum, given our design matrix", glum, 1.5)
    if WITH_R:
        yield Line(work, ours, "`bam`", peers.bam_seconds(table, "binomial"), 1)
    continuous = fit_of(20_000, "gaussian")
    for family, most in {"binomial": 6, "poisson": 6, "cox": 10}.items():
        yield Line(f"A {family} fit, 20,000 rows", fit_of(20_000, family), "a gaussian one", continuous, most)


def survival() -> Iterator[Line]:
    table = drawn(MILLION, "cox")
    work, ours = "Cox `release`, a million rows", release_of(table, "cox")
    yield Line(work, ours, "100,000 rows", release_of(table[:100_000], "cox"), 12)
    if WITH_R:
        theirs = peers.coxph_seconds(our_matrix(table, "cox"), table)
        yield Line(work, ours, "`coxph`, given our design matrix", theirs, 0.5)


def growth() -> Iterator[Line]:
    times = {rows: fit_of(rows, "binomial") for rows in (200, 1000, 5000, 20_000, 100_000, MILLION)}
    for fewer, more in pairwise(times):
        yield Line(f"A binomial fit, {fewer:,} rows", times[fewer], f"{more:,} rows", times[more], 1)


def folds() -> Iterator[Line]:
    loo, five = (fit_of(1000, "binomial", each) for each in ("loo", 5))
    yield Line("A binomial fit with leave-one-out, 1,000 rows", loo, "five folds", five, 3)
    for rows in (100, 1000):
        table = drawn(rows, "binomial")
        folded = Target.of(load_dataset(study_of(table, "binomial"), table), "auto", "loo", 0).folded
        (fit,) = auto(folded, Panel.of([], folded.basis)).posteriors
        thetas = np.hstack([folded.near(fit.theta).fit(fit.prior), folded.fit(fit.prior)])
        held_out = folded.candidates(thetas, np.ones((2, 1))).held_out
        step, exact = folded.design.outcome.deviance(folded.design.y, held_out).sum(axis=1)
        yield Line(f"Leave-one-out deviance by one Newton step, {rows:,} rows", step, "exact fits", exact, 1.01, "")


def terms() -> Iterator[Line]:
    many, few = ([shaped(5000, 6, smooth, "binomial", seed) for seed in range(3)] for smooth in (30, 3))
    fits = [whole_fit(study_of(tables[0], "binomial"), tables) for tables in (many, few)]
    yield Line("A binomial fit, 30 smooth terms, 5,000 rows", fits[0], "3 terms", fits[1], 15)
    ours, theirs = (release_of(tables[0], "binomial") for tables in (many, few))
    yield Line("A binomial `release`, 30 smooth terms, 5,000 rows", ours, "3 terms", theirs, 15)
    many, few = ([shaped(1000, 6, smooth, "cox", seed) for seed in range(3)] for smooth in (100, 10))
    fits = [whole_fit(study_of(tables[0], "cox"), tables) for tables in (many, few)]
    yield Line("A Cox fit, 100 smooth terms, 1,000 rows", fits[0], "10 terms", fits[1], 30)
    yield Line("A fit with 1,000 local levels, 5,000 rows", fit_with_wards(1000), "100 levels", fit_with_wards(100), 20)
    heavy, normal = (release_of(shaped(20_000, 200, 0, "gaussian", heavy=each)) for each in (True, False))
    yield Line("`release`, 200 heavy-tailed predictors, 20,000 rows", heavy, "normal ones", normal, 3)
    tables = [drawn(20_000, "gaussian"), *(drawn(2000, "gaussian", seed) for seed in (1, 2, 3))]
    linear = {
        name: {"knots": [0.2, 0.5, 0.8] if name in peers.SMOOTH else None} for name in peers.LINEAR + peers.SMOOTH
    }
    gaps = [table.with_columns(pl.when(pl.int_range(len(table)) % 5 > 0).then("x1")) for table in tables]
    both = whole_fit(study_of(tables[0], linear=linear, smooth={}, impute=True), gaps)
    neither = whole_fit(study_of(tables[0]), tables)
    yield Line("A fit with shared curves and `impute`, 20,000 rows", both, "neither", neither, 2)


def wide() -> Iterator[Line]:
    table, work = shaped(8000, 2000, 0, "gaussian"), "`fit` from a file, 2,000 linear terms, 8,000 rows"
    gram = np.cov(table.drop("y").to_numpy().T)
    with tempfile.TemporaryDirectory() as name:
        folder, study = Path(name), study_of(table)
        (folder / "study.toml").write_text(tomli_w.dumps(study.model_dump(exclude_defaults=True)))
        for m in range(3):
            transsmap.release(study, shaped(8000, 2000, 0, "gaussian", m + 1), f"site{m}", exact=True).save(
                folder / f"site{m}.json"
            )
        table.write_parquet(folder / "rows.parquet")
        write_configs(folder, "rows.parquet")
        took, peak = run(folder, "fit", "coordinator.toml", "--out", "model.json")
    yield Line(work, took, "a Cholesky factorisation", seconds(partial(np.linalg.cholesky, gram)), 300)
    yield Line(f"{work}, memory", round(peak), "the limit", 1000, 1, "MB")


def small() -> Iterator[Line]:
    network = additive(n0=500).draw(seed=0)
    study, target = study_of(network.target.table, df=3), network.target.table
    tables = [source.table for source in network.sources]

    frames = [table.to_pandas() for table in (target, *tables)]

    def whole() -> None:
        made = [transsmap.release(study, frame, f"site{m}", exact=True) for m, frame in enumerate(frames[1:])]
        transsmap.fit(study, frames[0], made, method="paper")

    theirs = seconds(partial(peers.algorithm_one, target, tables, 5), 100)
    work = "Three exact releases and a `paper` fit from pandas, n₀ = 500"
    yield Line(work, seconds(whole, 100), "the transcription", theirs, 3.5)
    fit = partial(transsmap.fit, study, target, releases(), method="refit")
    times = [seconds(partial(fit, folds=folds), 100) for folds in ("loo", 5)]
    yield Line("`fit` with leave-one-out, n₀ = 500", times[0], "five folds", times[1], 2)


def sources() -> Iterator[Line]:
    site, many = additive().draw(seed=1000).target, releases(1000)
    for method in ("refit", "auto"):
        fit = partial(transsmap.fit, site.study, site.table, method=method)
        times = [seconds(partial(fit, many[:count])) for count in (1000, 100)]
        yield Line(f"`fit` with `{method}`, 1,000 sources", times[0], "100 sources", times[1], 12)
    rng, case = np.random.default_rng(0), network.CASES["yes/no, 30%"]
    study = case.study(rng)
    many = network.releases(study, [case.site(30, rng) for _ in range(1000)], 0)
    times = [seconds(partial(transsmap.fit, study, None, many[:count])) for count in (1000, 100)]
    yield Line("The network model of 1,000 sites", times[0], "100 sites", times[1], 12)


def private() -> Iterator[Line]:
    for family in ("gaussian", "binomial"):
        table = drawn(MILLION, family)
        release = partial(transsmap.release, with_figures(study_of(table, family), table[:2000]), site="site")
        ours, exact = (seconds(partial(release, table, exact=each), 2) for each in (False, True))
        yield Line(f"A private {family} `release`, a million rows", ours, "an exact one", exact, 4)
        ours, exact = seconds(partial(release, table[:30]), 20), seconds(partial(release, table[:100], exact=True), 20)
        yield Line(f"A private {family} `release`, 30 rows", ours, "an exact one of 100", exact, 5)
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), pl.concat(large(seed=seed).table for seed in range(10))
        study = with_figures(study_of(table), table[:2000])
        (folder / "study.toml").write_text(tomli_w.dumps(study.model_dump(exclude_defaults=True)))
        table.write_parquet(folder / "rows.parquet")
        del table
        write_configs(folder, "rows.parquet")
        _, peak = run(folder, "agent", "release", "site.toml")
    yield Line("A private `release`, 10 million rows, memory", round(peak), "the limit", 1000, 1, "MB")


def rival() -> Iterator[Line]:
    """At ε = 3, diffprivlib's guarantee has no δ, so it is the stronger one. It gets the better of two row lengths."""
    beta, linear = np.array([0.8, -0.6, 0.4, -0.2, 0.1, 0]), {name: {"mean": 0, "sd": 1} for name in peers.LINEAR}
    outcome = {"column": "y", "family": "binomial", "mean": 0.5}
    study = transsmap.Study.from_dict({"name": "simulated", "outcome": outcome, "linear": linear})
    for rows in (30, 300, 3000):
        errors = []
        for seed in range(40):
            rng = np.random.default_rng(seed)
            x = np.sqrt(0.7) * rng.normal(size=(rows, 6)) + np.sqrt(0.3) * rng.normal(size=(rows, 1))
            y = rng.binomial(1, expit(x @ beta))
            table = pl.DataFrame(x, schema=peers.LINEAR).with_columns(y=y)
            release = partial(transsmap.release, study, table, "site", epsilon=3)
            theirs = [partial(peers.diffprivlib_slopes, x, y, 3, length) for length in (2.5, 4)]
            found = [np.array(list(release().coefficients.values())), *(fit() for fit in theirs)]
            errors.append([np.sum((each - beta) ** 2) for each in found])
        ours, *others = np.mean(errors, axis=0)
        work = f"A private logistic `release`, {rows:,} rows"
        yield Line(f"{work}, squared error", ours, "diffprivlib", min(others), 1, "")
        yield Line(work, seconds(release), "diffprivlib, given our design matrix", seconds(theirs[0]), np.inf)


def run(folder: Path, *arguments: str) -> tuple[float, float]:
    """A command's time, and its peak memory in MB. A small parent stands between, or ours would count too."""
    meter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = clock()
    peak = subprocess.check_output([sys.executable, "-c", meter, *COMMAND, *arguments], cwd=folder)
    return clock() - start, int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def write_configs(folder: Path, data: str) -> None:
    rows = {"study": "study.toml", "data": data}
    site = {"site": "here", "state": f"state-{data}", "listen": "127.0.0.1:8101", "studies": [rows]}
    (folder / "site.toml").write_text(tomli_w.dumps(site))
    pulled = {f"site{m}": {"file": f"site{m}.json"} for m in range(3)}
    (folder / "coordinator.toml").write_text(tomli_w.dumps({**rows, "sources": pulled}))


def on_file(folder: Path, data: str) -> dict[str, tuple[float, float]]:
    write_configs(folder, data)
    return {
        "release": run(folder, "agent", "release", "site.toml"),
        "fit": run(folder, "fit", "coordinator.toml", "--out", "model.json"),
        "predict": run(folder, "predict", "model.json", data, "--out", f"out-{data}"),
    }


def files() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as name:
        folder, parts = Path(name), [large(seed=seed) for seed in range(10)]
        (folder / "study.toml").write_text(tomli_w.dumps(study_of(parts[0].table).model_dump(exclude_defaults=True)))
        for release in releases():
            release.save(folder / f"{release.site}.json")
        for count in (1, 10):
            table = pl.concat(part.table for part in parts[:count])
            table.write_parquet(folder / f"{count}.parquet")
            table.write_csv(folder / f"{count}.csv", float_precision=6)
        for kind in ("Parquet", "CSV"):
            one, ten = (on_file(folder, f"{count}.{kind.lower()}") for count in (1, 10))
            for command, (took, peak) in ten.items():
                work = f"`{command}`, 10 million rows from {kind}"
                yield Line(work, took, "a million", one[command][0], 11)
                yield Line(f"{work}, memory", round(peak), "the limit", 1000, 1, "MB")
        table.with_columns(patient=pl.int_range(len(table)).shuffle(0) // 4).write_parquet(folder / "visits.parquet")
        study = study_of(table, id="patient")
        (folder / "study.toml").write_text(tomli_w.dumps(study.model_dump(exclude_defaults=True)))
        for command, (_, peak) in on_file(folder, "visits.parquet").items():
            yield Line(f"`{command}`, 10 million rows with an `id`, memory", round(peak), "the limit", 1000, 1, "MB")


def start() -> Iterator[Line]:
    commands = [*COMMAND, "--help"], [sys.executable, "-c", "import numpy"]
    ours, theirs = (seconds(partial(subprocess.check_output, command), 20) for command in commands)
    yield Line("`transsmap --help`", ours, "`import numpy`", theirs, 3)


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            million,
            events,
            survival,
            growth,
            folds,
            terms,
            wide,
            small,
            sources,
            private,
            rival,
            files,
            start,
        )
    }
    warnings.simplefilter("ignore", transsmap.TranssmapWarning)
    if not (WITH_R or BUSY):
        print("R is not installed, so the lines for bam and coxph are left out.", file=sys.stderr)
    print(f"{os.cpu_count()} cores\n\n| Work | Ours | Against | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
    for name in [each for each in sys.argv[1:] if each != "--busy"] or parts:
        for line in parts[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
