"""From a table of several sites to an evaluation."""

from collections.abc import Iterable, Sequence
from math import isfinite

import polars as pl

from transsmap.drafting.figures import with_figures
from transsmap.research.evaluating.findings import Findings, Protocol, SiteNotes, Whole
from transsmap.research.evaluating.report import render_evaluation
from transsmap.research.evaluating.sites import parts_of, read_sites
from transsmap.research.evaluating.splits import Run
from transsmap.research.evaluating.summary import summarise
from transsmap.research.evaluating.whole import score_everyone, sharing
from transsmap.research.methods.catalogue import ALONE, LASSOS, METHODS, OURS, pick
from transsmap.research.saving import save_frame, save_rows
from transsmap_shared.data.rules import DEFAULT_RULES, Rules
from transsmap_shared.errors import ConfigError, FitError, StudyError
from transsmap_shared.files import PathLike, write_atomically
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike
from transsmap_shared.thresholds import ROWS_FOR_FOLDS

MAX_SPLITS = 10_000

_USUAL = (ALONE, *OURS, "simple-average", "pooled")
_LEAST_SQUARES = ("paper", *LASSOS)


class Evaluation(Findings):
    """What `evaluate` found. Print it for the verdict.

    Attributes
    ----------
    summary : polars.DataFrame
        For each method, the geometric mean and the range of the sites' ratios.
    ratios : polars.DataFrame
        For each site and method, the mean error and its ratio to the site's error alone.
    errors : polars.DataFrame
        The error of each site, split and method.
    weights : polars.DataFrame
        The mean weight that each target gave each source.
    everyone : polars.DataFrame
        What the network would give the small sites and a newcomer.

    Examples
    --------
    >>> found = evaluate("study.toml", "registry.csv", "site", splits=5, methods="auto")
    >>> helped = found.ratios.filter(pl.col("ratio") < 1)
    """

    def __str__(self) -> str:
        return summarise(self)

    __repr__ = __str__

    def save_errors(self, path: PathLike) -> None:
        """Write the error of each site, split and method.

        Parameters
        ----------
        path
            The CSV file to write. Only its owner can read it.

        Examples
        --------
        >>> evaluation.save_errors("errors.csv")
        """
        save_frame(self.errors, path)

    def save_weights(self, path: PathLike) -> None:
        """Write the mean weights, with a row for each target and a column for each source.

        Parameters
        ----------
        path
            The CSV file to write. Only its owner can read it.

        Examples
        --------
        >>> evaluation.save_weights("weights.csv")
        """
        rows = self.weights.group_by("target", maintain_order=True).agg("weight").iter_rows()
        save_rows([["target", *(site.name for site in self.sites)], *([name, *row] for name, row in rows)], path)

    def save_report(self, path: PathLike) -> None:
        """Write the findings as a page, with box plots, the weights and the transfer network.

        Parameters
        ----------
        path
            The HTML file to write. Only its owner can read it.

        Examples
        --------
        >>> evaluation.save_report("evaluation.html")
        """
        write_atomically(path, render_evaluation(self).encode())


def evaluate(
    study: Study | PathLike,
    table: TableLike,
    site_column: str,
    *,
    methods: str | Iterable[str] | None = None,
    splits: int = 20,
    train_rows: int | None = None,
    at: float | None = None,
    seed: int = 0,
    rules: Rules = DEFAULT_RULES,
) -> Evaluation:
    """Find out what a network would give each site of one table, on rows that its model did not see.

    Parameters
    ----------
    study
        A `Study`, or the path of its file.
    table, site_column
        Every site's rows, and the column that names each row's site.
    methods
        Names in a list or with commas between them, or "all".
    splits, train_rows
        Each site of 40 rows or more trains this many times on a random half of its people, or on `train_rows` if that
        is less, and is scored on the rest.
    at
        For a time to an event, the time at which risks are scored. By default, a round time that suits each site.
    seed
        Seeds the splits and the releases' noise.
    rules
        The thresholds under which the sites release.

    Returns
    -------
    Evaluation
        Print it for the verdict. Its `summary`, `ratios`, `errors`, `weights` and `everyone` are polars frames.

    Examples
    --------
    >>> evaluation = evaluate("study.toml", "registry.csv", "site", splits=5, methods="auto")
    """
    study = study if isinstance(study, Study) else Study.load(study)
    protocol = _checked(Protocol(_methods(study, methods), splits, train_rows, at, seed), study)
    rows, sites = read_sites(study, table, site_column)
    parts = parts_of(study, sites, rules, seed)
    runs = [Run.of(target, parts, protocol) for target in parts]
    notes = tuple(_notes(run, runs) for run in runs)
    try:
        shared = study if study.baseline == "shared" else sharing(with_figures(study, rows))
        members = parts if shared is study else parts_of(shared, sites, rules, seed)
        whole = Whole(*score_everyone(members, at, seed), drafted=shared is not study)
    except (FitError, StudyError) as error:
        whole = Whole(failure=str(error))
    if whole.failure and not any(site.splits for site in notes):
        largest = max(notes, key=lambda site: site.rows)
        raise FitError(f"No site can be a target. In a split of the largest, {largest.name!r}: {largest.failure}")
    errors = [
        {"site": run.target.name, "split": split.number, "method": method, **scores}
        for run in runs
        for split in run.splits
        for method, scores in split.scores.items()
    ]
    weights = [(run.target.name, part.name, run.mean_weight(part)) for run in runs if run.splits for part in parts]
    frames = (
        pl.DataFrame(errors, None if errors else {"site": str, "split": int, "method": str, "error": float}),
        pl.DataFrame(weights, {"target": str, "source": str, "weight": float}, orient="row"),
    )
    return Evaluation(study, protocol, notes, len(rows) - sum(site.rows for site in notes), *frames, whole)


def _checked(protocol: Protocol, study: Study) -> Protocol:
    if not 1 <= protocol.splits <= MAX_SPLITS:
        raise ConfigError(f"The number of splits must be from 1 to {MAX_SPLITS:,}, not {protocol.splits}.")
    if protocol.train_rows is not None and protocol.train_rows < ROWS_FOR_FOLDS:
        raise ConfigError(f"A target needs at least {ROWS_FOR_FOLDS} rows to train on, not {protocol.train_rows}.")
    if protocol.seed < 0:
        raise ConfigError(f"'seed' must be a whole number from 0 up, not {protocol.seed}.")
    if protocol.at is not None and not study.outcome.time:
        raise ConfigError("'at' is for a time to an event, and the study's outcome has no 'time'. Leave it out.")
    if protocol.at is not None and not (isfinite(protocol.at) and protocol.at >= 0):
        raise ConfigError(f"'at' must be a time from 0 up, not {protocol.at}.")
    return protocol


def _methods(study: Study, wanted: str | Iterable[str] | None) -> tuple[str, ...]:
    """Always the target alone, to compare with, and one of ours, for the weights."""
    known = list(dict.fromkeys([ALONE, *METHODS]))
    possible = [name for name in known if study.outcome.quadratic or name not in _LEAST_SQUARES]
    if wanted is None or wanted == "all":
        wanted = [name for name in possible if wanted or name in _USUAL]
    chosen = pick(wanted, known, {"trans-smap": "paper", "trans-hmap": "paper"})
    for name in chosen:
        if name not in possible:
            raise ConfigError(
                f"The method {name!r} minimises squared error here, so it is for gaussian outcomes, "
                f"not {study.outcome.family}. Use {', '.join(possible)}."
            )
    return tuple(dict.fromkeys([ALONE, *([] if set(chosen) & set(OURS) else ["auto"]), *chosen]))


def _notes(own: Run, runs: Sequence[Run]) -> SiteNotes:
    site, data = own.target, own.target.member.data
    released = {} if site.refusal else site.member.release.coefficients
    others = [split for run in runs if released and run is not own for split in run.splits]
    return SiteNotes(
        name=site.name,
        rows=data.n,
        events=None if data.events is None else int(data.events.sum()),
        horizon=own.horizon,
        absent=data.study.absent,
        withheld=tuple(name for name, value in released.items() if value is None),
        refusal=site.refusal,
        screened=sum(site.member.name not in split.weights for split in others) / max(len(others), 1),
        splits=len(own.splits),
        doubt=own.doubt,
        failure=own.failure,
    )
