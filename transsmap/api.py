"""A target's call: its table and the sources become a model."""

from collections.abc import Iterable

from transsmap.model import Model
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.averaging.target import load_target
from transsmap_coordinator.consortium.members import sources_in
from transsmap_coordinator.fitting import fit_model
from transsmap_coordinator.sources.gathering import DEADLINE, SourceLike, gather
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.files import PathLike
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike


def fit(
    study: Study | PathLike,
    table: TableLike | None,
    sources: Iterable[SourceLike] | PathLike = (),
    *,
    method: MethodName = "auto",
    folds: int | str = 5,
    seed: int = 0,
    site: str | None = None,
    absent: Iterable[str] = (),
    deadline: float = DEADLINE,
) -> Model:
    """Fit the target's model, borrowing from the sources as far as its own rows show that it helps.

    Where the study has `baseline = "shared"`, a target of any size gets a model. With no rows, it is the network model,
    which comes from the sources alone. With fewer than 20, it is that model updated by the rows.

    Parameters
    ----------
    study
        A `Study`, or the path of its file.
    table
        The target's rows, as a frame, a path or a `Table`, or None for the network model.
    sources
        A list of releases, release files, `Published` models and `Source` objects, or the path of a network's file or
        of a folder of releases. One that cannot be used is left out, and `model.left_out` says why.
    method
        "auto", "refit" or "paper".
    folds
        The folds of the cross-validation: a count, "loo" for leave-one-out, or the name of a column that holds them.
    seed
        Seeds the dealing of the rows into folds.
    site
        The target's own name, so that its own release is left out.
    absent
        The study's columns that the target never records.
    deadline
        The time allowed for pulling all the sources that are agents, in seconds.

    Returns
    -------
    Model
        It predicts, explains, validates and saves itself. Print it to see whether borrowing helped.

    Examples
    --------
    >>> model = transsmap.fit("study.toml", "leeds.csv", "network.json", site="leeds")
    >>> for_a_newcomer = transsmap.fit("study.toml", None, ["inbox/bonn.json", "inbox/lyon.json"])
    """
    local = (study if isinstance(study, Study) else Study.load(study)).without(absent)
    data = Dataset.from_rows(local, []) if table is None else load_target(local, table, folds)
    found = gather(local, sources_in(local, sources), site=site, deadline=deadline)
    return Model.holding(
        fit_model(data, found.sources, method=method, folds=folds, seed=seed, site=site, left_out=found.left_out)
    )
