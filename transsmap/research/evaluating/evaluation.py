"""From a table of several sites to an evaluation."""

from collections.abc import Iterable
from math import isfinite

from transsmap.drafting.figures import with_figures
from transsmap.research.evaluating.findings import CONFIDENTIAL, Findings, Protocol, Whole
from transsmap.research.evaluating.report import render_evaluation
from transsmap.research.evaluating.sites import members_of, read_sites
from transsmap.research.evaluating.splits import as_target
from transsmap.research.evaluating.summary import summarise
from transsmap.research.evaluating.whole import score_everyone, sharing
from transsmap.research.methods.catalogue import ALONE, LASSOS, METHODS, OURS, pick
from transsmap.research.saving import save_rows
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
            The CSV file to write. Only its owner can read it, and a notice beside it says that it is confidential.

        Examples
        --------
        >>> evaluation.save_errors("errors.csv")
        """
        save_rows([self.errors.columns, *self.errors.iter_rows()], path, CONFIDENTIAL)

    def save_weights(self, path: PathLike) -> None:
        """Write the mean weights, with a row for each target and a column for each source.

        Parameters
        ----------
        path
            The CSV file to write. Only its owner can read it, and a notice beside it says that it is confidential.

        Examples
        --------
        >>> evaluation.save_weights("weights.csv")
        """
        rows = self.weights.group_by("target", maintain_order=True).agg("weight").iter_rows()
        header = ["target", *(site.name for site in self.sites)]
        save_rows([header, *([name, *row] for name, row in rows)], path, CONFIDENTIAL)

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
    protocol = Protocol(_methods(study, methods), splits, train_rows, at, seed)
    _check(protocol, study)
    rows, sites = read_sites(study, table, site_column)
    members = members_of(study, sites, rules, seed)
    notes = tuple(as_target(name, members, protocol) for name in members)
    try:
        if drafted := study.baseline != "shared":
            members = members_of(sharing(with_figures(study, rows)), sites, rules, seed)
        whole = Whole(*score_everyone([each for each in members.values() if each.data.n], at, seed), drafted)
    except (FitError, StudyError) as error:
        whole = Whole(failure=str(error))
    if whole.failure and not any(site.splits for site in notes):
        largest = max(notes, key=lambda site: site.rows)
        raise FitError(f"No site can be a target. In a split of the largest, {largest.name!r}: {largest.failure}")
    return Evaluation(study, protocol, notes, len(rows) - sum(site.rows for site in notes), whole)


def _check(protocol: Protocol, study: Study) -> None:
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
