"""A table of many sites, split into the sites of a network that is yet to be, and how their rows are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from transsmap.research.methods.trial import Member, quietly
from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.survival import horizon_of
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import ConfigError, FitError, warn
from transsmap_shared.progress import progress
from transsmap_shared.study import Study
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.table import TableLike, as_table, read_rows
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import fold

MAX_SITES = 500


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


def members_of(study: Study, sites: Mapping[str, Rows], rules: Rules, seed: int) -> dict[str, Member]:
    """By the site's name. A member's own name is a number, since a release cannot carry every name that a table can."""
    members = {}
    for at, (name, rows) in enumerate(sites.items()):
        progress(f"Making the release of site {at + 1} of {len(sites)}")
        with quietly():
            members[name] = Member(f"{at:04}", _dataset(study, rows), rules=rules, secret=str(seed))
            _ = members[name].refusal  # which makes its release, if it can have one
    return members


def horizon_for(members: Sequence[Member], at: float | None) -> float | None:
    """For a time to an event, the time by which these sites' risks are scored: `at`, or else one that suits them."""
    if not members[0].data.study.outcome.time:
        return None
    sets = RiskSets.of(np.vstack([site.y for site in members]))
    if at is None:
        # Two sites may use the same ids for different people.
        people = [site.data.person for site in members if site.data.person is not None]
        apart = [person * len(people) + place for place, person in enumerate(people)]
        return horizon_of(sets, np.concatenate(apart) if apart else None)
    if at > sets.time.max():
        raise FitError(f"The follow-up ends before {at:g}.")
    if at <= sets.entry.min():
        raise FitError(f"Nobody has entered by {at:g}.")
    return at


def losses_of(scored: Scored) -> Floats:
    """Each row's error: the outcome's own loss or, for a time to an event, its part in the Brier score."""
    return scored.losses if scored.horizon is None else scored.brier_losses(scored.predicted)


def _dataset(study: Study, rows: Rows) -> Dataset:
    """A column that is empty here counts as `absent`, as the site would declare it."""
    empty = [name for name in study.fillable if np.isnan(rows.values[name]).all()]
    if any(all(column not in empty for column, _ in term.parts) for term in study.coefficients):
        study = study.without(empty)
    return Dataset.from_rows(study, [replace(rows, values={name: rows.values[name] for name in study.variables})])
