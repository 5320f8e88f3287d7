"""New rows with known outcomes, read once and kept as a few numbers each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.uncertainty import LEVEL
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_shared.data.digests import row_digests, table_digest
from transsmap_shared.data.follow_up import check_spans, spans_of
from transsmap_shared.errors import TableError
from transsmap_shared.regression.design import offset_of
from transsmap_shared.table import Batch, TableLike, as_table, read_rows
from transsmap_shared.table.rows import Rows
from transsmap_shared.wording import counted

MOST_GROUPS = 50
NO_VALUE = "(no value)"
_LARGEST = 1e100  # squares of larger values overflow


@dataclass(frozen=True)
class NewRows:
    ours: Scored
    alone: Scored | None
    """None where the model used no source, or its file does not hold the target's own fit."""
    more: pl.DataFrame
    """For each row: offset, mean (on the outcome's own scale), filled, outside, and if they apply inside and group."""
    incomplete: int = 0
    are_training: bool = False

    @classmethod
    def read(cls, model: FittedModel, table: TableLike, by: str | None, at: float | None) -> Self:
        source, study, incomplete = as_table(table, model.layout), model.study, 0
        parts, digests = [], []
        for run in read_rows(source, study, labels=[by] if by and by not in study.variables else []):
            if len(rows := _grouped(model, run, by).usable(study)):
                parts.append(_predicted(model, rows, at, source.name))
                digests.append(row_digests(study, study.variables, rows))
            incomplete += len(run)
        kept = pl.concat(parts).filter(pl.col("mean").is_not_nan()) if parts else pl.DataFrame()
        incomplete -= len(kept)
        if (people := kept["person"].n_unique() if study.id and len(kept) else len(kept)) < 2:
            cause = f" Another {counted(incomplete, 'row lacks', 'rows lack')} a value." if incomplete else ""
            what = f"people by {study.id!r}" if study.id else "usable rows"
            raise TableError(f"A validation needs at least 2 {what}, and {source.name} has {people}.{cause}")
        y, person = kept["y"].to_numpy(), kept["person"].rank("dense").to_numpy().astype(np.intp) if study.id else None
        if at is not None:
            check_spans(study, kept["span"].to_numpy(), person, source)

        def scored(fit: str) -> Scored:
            return Scored.of(study.outcome, y, kept[f"etas {fit}"].to_numpy().T, person, at, kept[fit].to_numpy())

        are_training = table_digest(digests) == model.evidence.stamp
        return cls(scored("ours"), scored("alone") if "alone" in kept else None, kept, incomplete, are_training)

    def groups(self, by: str) -> Iterator[tuple[str, Self]]:
        """In order of name, and numbers by size."""
        found = self.more.select("group").with_row_index().group_by("group").agg("index")
        if len(found) > MOST_GROUPS:
            raise TableError(
                f"{by!r} has {len(found):,} different values, and the most for subgroups is {MOST_GROUPS}. "
                "Add a column of bands, such as age groups, and give that."
            )
        ordered = found.sort(pl.col("group").cast(float, strict=False), "group", nulls_last=True)
        for name, places in ordered.iter_rows():
            rows = np.array(places, np.intp)
            yield name, type(self)(self.ours.take(rows), self.alone and self.alone.take(rows), self.more[rows])


def _grouped(model: FittedModel, rows: Rows, by: str | None) -> Rows:
    """With each row's subgroup as the label "", which no column has. A row that lacks one is still scored."""
    if not by:
        return rows
    if by in rows.values:
        values, levels = pl.Series(rows.values[by], nan_to_null=True), model.study.variables[by].levels
        names = values.replace_strict(dict(enumerate(levels))) if levels else values.cast(str).str.strip_suffix(".0")
    else:
        names = rows.labels[by]
    others = {name: labels for name, labels in rows.labels.items() if name != by or name == model.study.id}
    return replace(rows, labels=others | {"": names.cast(str).fill_null(NO_VALUE)})


def _predicted(model: FittedModel, rows: Rows, at: float | None, origin: str) -> pl.DataFrame:
    """The mean is NaN for a row with too few values to fill in."""
    study, outcome, times = model.study, model.study.outcome, () if at is None else (at,)
    from_zero = rows
    if outcome.entry:  # the model has no hazard before it `begins`
        begins = np.full(len(rows), min(model.record.predictor.baselines[0].begins, at or 0.0))
        from_zero = replace(rows, values={**rows.values, outcome.entry: begins})
    found = model.predict_batch(Batch(from_zero, {}), kind="mean", level=None if outcome.risk else LEVEL, at=at)
    fits = {"ours": model.record.predictor} | ({"alone": model.alone} if model.alone and model.sources else {})
    columns: dict[str, Any] = {"y": outcome.response(rows.values), "offset": offset_of(study, rows)}
    with np.errstate(over="ignore", invalid="ignore"):
        for name, fit in fits.items():
            columns |= {f"etas {name}": fit.etas(study, rows).T, name: fit.expected(study, from_zero, times)[0]}
        sizes = [*columns["etas ours"].T, columns["ours"], rows.values[outcome.column], np.nan_to_num(found.values)]
        sizes += [np.exp(columns["etas ours"][:, 0])] if outcome.transform else []
    if not (sound := (np.abs(sizes) < _LARGEST).all(axis=0)).all():
        raise TableError(
            f"{origin}, row {rows.lines[sound.argmin()]}: a value is so extreme that the error overflows. "
            "Fix the cell, or remove the row."
        )
    columns |= {"span": spans_of(study, rows), "mean": found.values, "filled": found.imputed, "outside": found.outside}
    if found.lower is not None and found.upper is not None:
        columns["inside"] = (found.lower <= rows.values[outcome.column]) & (rows.values[outcome.column] <= found.upper)
    columns |= {"person": rows.labels[study.id].hash()} if study.id else {}
    return pl.DataFrame(columns | ({"group": rows.labels[""]} if "" in rows.labels else {}))
