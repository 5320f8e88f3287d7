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

    Args:
        study: A `Study`, or the path of its file.
        table: The target's rows, or None for the network model.
        sources: A list of releases, release files and `Source` objects, or the path of a network's file or of a folder
            of releases. One that cannot be used is left out with a warning, and listed in `model.left_out`.
        method: "auto", "refit" or "paper".
        folds: A count, "loo", or a column's name.
        seed: For dealing the rows into folds.
        site: The target's own name, whose release is left out.
        absent: The study's columns that the target never records.
        deadline: The time allowed for all pulls, in seconds.

    Returns:
        The model, which predicts, explains, validates and saves itself.

    Example:
        >>> model = transsmap.fit("study.toml", "rows.csv", ["leeds.json", "york.json"], site="hull")
        >>> newcomer = transsmap.fit("study.toml", None, "network.json")
    """
    local = (study if isinstance(study, Study) else Study.load(study)).without(absent)
    data = Dataset.from_rows(local, []) if table is None else load_target(local, table, folds)
    found = gather(local, sources_in(local, sources), site=site, deadline=deadline)
    return Model.holding(
        fit_model(data, found.sources, method=method, folds=folds, seed=seed, site=site, left_out=found.left_out)
    )
