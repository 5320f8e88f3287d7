"""A table of many sites, split into the sites of a network that is yet to be."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from transsmap.research.methods.trial import Member, quietly
from transsmap_agent.disclosure import Rules
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import ConfigError, DisclosureError, warn
from transsmap_shared.progress import progress
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike, as_table, read_rows
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import fold

MAX_SITES = 500


@dataclass(frozen=True)
class Part:
    """One site's part of the table."""

    name: str
    member: Member
    """Its name is a number, since a release cannot carry every name that a table can."""
    refusal: str | None
    """Why the disclosure rules let nothing out, if so."""


def read_sites(study: Study, table: TableLike, site_column: str) -> tuple[Rows, dict[str, Rows]]:
    """All the rows, and those of each site, by name."""
    if fold(site_column) in map(fold, [*study.variables, study.id or ""]):
        raise ConfigError(
            f"The site column {site_column!r} is part of the study. Give the column that names the sites."
        )
    rows = Rows.join(list(read_rows(table, study, labels=[site_column])))
    if (column := repeating_identifier(as_table(table), study)) and fold(column) != fold(site_column):
        warn(
            f"{column!r} looks like an identifier, and its values repeat. If one person has several rows, add "
            f'id = "{column}" to the study. Without it, the splits part those rows and the errors are too hopeful.'
        )
    groups = rows.labels[site_column].to_frame("site").with_row_index().drop_nulls().group_by("site").agg("index")
    if not 2 <= len(groups) <= MAX_SITES:
        raise ConfigError(
            f"An evaluation takes 2 to {MAX_SITES} sites, and {site_column!r} names {len(groups):,}. "
            "Give the column that names the sites."
        )
    return rows, {name: rows.take(np.array(indices)) for name, indices in groups.sort("site").iter_rows()}


def parts_of(study: Study, sites: Mapping[str, Rows], rules: Rules, seed: int) -> list[Part]:
    """Each site, with its release if it can make one."""
    parts = []
    for at, (name, rows) in enumerate(sites.items()):
        progress(f"Making the release of site {at + 1} of {len(sites)}")
        with quietly():
            member = Member(f"{at:04}", _dataset(study, rows), rules=rules, secret=str(seed))
            parts.append(Part(name, member, _refusal(member)))
    return parts


def _dataset(study: Study, rows: Rows) -> Dataset:
    """A column that is empty here counts as `absent`, as the site would declare it."""
    empty = [name for name in study.fillable if np.isnan(rows.values[name]).all()]
    if any(all(column not in empty for column, _ in term.parts) for term in study.coefficients):
        study = study.without(empty)
    return Dataset.from_rows(study, [replace(rows, values={name: rows.values[name] for name in study.variables})])


def _refusal(member: Member) -> str | None:
    try:
        _ = member.release
    except DisclosureError as error:
        return str(error)
    return None
