"""What a study would read, leave out, withhold and release. It is for the owner's terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from transsmap.sites import keys_of
from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.disclosure import Disclosure
from transsmap_agent.disclosure.people import require_person
from transsmap_agent.kinds import Prepared, Protection
from transsmap_agent.privacy import Budget
from transsmap_agent.publishing.draws import Subject, plan_release
from transsmap_agent.publishing.state import State
from transsmap_agent.publishing.summary import describe_columns, describe_cost, describe_kind
from transsmap_coordinator.averaging.folds import fold_column
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.figures import beside, compare
from transsmap_shared.errors import ConfigError, StudyError
from transsmap_shared.study import Study
from transsmap_shared.table import Table, as_table, read_rows
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.rows import Rows
from transsmap_shared.wording import plain


@dataclass(frozen=True)
class Job:
    study: Study
    table: Table
    budget: Budget | None = None
    site: tuple[SiteConfig, StudySettings] | None = None  # whose rules and history hold
    target: CoordinatorConfig | None = None  # a target fits, and releases nothing


def jobs_from(path: Path, data: Path | None) -> list[Job]:
    """The checks that a study file, a site.toml or a coordinator.toml asks for."""
    keys = keys_of(path, StudyError)
    if "studies" in keys:
        site = SiteConfig.load(path)
        return [Job(study, each.table(data), each.budget(), (site, each)) for study, each in site.load_studies()]
    if "study" in keys and "outcome" not in keys:
        config = CoordinatorConfig.load(path)
        return [Job(config.load_study(), config.table(data), target=config)]
    study = Study.load(path)
    if data is None:
        raise ConfigError(f"{path} is a study file, so give the table too: transsmap check STUDY DATA.")
    return [Job(study, as_table(data))]


def read(job: Job) -> tuple[Dataset, list[str]]:
    """The usable rows, and an account of them."""
    study = job.study
    gaps = dict.fromkeys([*study.variables, *filter(None, [study.id])], 0)

    def counted(runs: Iterator[Rows]) -> Iterator[Rows]:
        for rows in runs:
            for name in gaps:
                values = rows.values.get(name)
                gaps[name] += rows.labels[name].null_count() if values is None else int(np.isnan(values).sum())
            yield rows

    if job.budget:
        data = Protection(budget=job.budget).load(study, job.table)
    else:
        labels = fold_column(job.target.folds) if job.target else ()
        data = Dataset.from_rows(study, counted(read_rows(job.table, study, labels=labels)))
    people = f", of {data.people:,} people" if study.id else ""
    lines = [
        f"Study {study.name}, with {job.table.name}",
        *(f"  {line}" for line in describe_columns(study, job.table.layout)),
        f"Read {data.n + data.incomplete:,} rows. {data.n:,} are usable{people}.",
    ]
    if data.incomplete:
        remedy = data.remedy * (not job.budget)
        lines.append(f"Left out for a missing{' or bad' * bool(job.budget)} value: {data.incomplete:,} rows.{remedy}")
    if any(data.gaps.values()):
        lines.append("Rows that lack only a predictor are kept, and the value is filled in.")
    lines += [f"  {name}: {count:,} missing" for name, count in gaps.items() if count]
    if study.absent:
        lines.append(f"Never recorded here: {', '.join(study.absent)}.")
    return data, lines


def against_figures(job: Job, data: Dataset) -> tuple[str, list[str]]:
    """The columns beside the study's figures, and a warning of each that is far, unless a release will name it."""
    found = compare(data.study, data.map)
    settings = job.site[1] if job.site else job.target
    far = [each for each in found if each.doubt and not (settings and each.column in settings.confirmed)]
    warnings = [each.message(job.table.layout) for each in far if not (job.site and each.stops)]
    return f"\n{beside(found)}" * any(each.in_study for each in found), warnings


def undeclared_person(job: Job) -> str | None:
    """A warning, where no site.toml can say whether a repeating identifier is a person's."""
    column = None if job.site else repeating_identifier(job.table, job.study)
    return column and (
        f"{column!r} looks like an identifier, and its values repeat. If one person has several rows, add "
        f'id = "{column}" to the study. Without it, cross-validation is too hopeful, and a release is refused '
        "unless its owner states one_row_per_person."
    )


def outlook(job: Job, data: Dataset) -> list[str]:
    """What would come of the rows. Raises the error that a release or a fit would."""
    if job.target and not job.budget:
        from transsmap_coordinator.fitting import fit_model

        fit_model(data, [], method=job.target.method, folds=job.target.folds, seed=job.target.seed)
        return ["", "The target can be fitted on these rows. It releases nothing."]
    prepared, cost = (Protection(budget=job.budget).prepare(data), []) if job.site is None else _planned(job, data)
    if prepared is None:
        return ["", *cost, "The agent would publish it again, and make no new one."]
    found = prepared.found
    values = _would_release(found) if found else [f"Would release all {len(data.study.released_names)} coefficients."]
    return ["", *values, "", *describe_kind(prepared), *cost, "Nothing was released."]


def _planned(job: Job, data: Dataset) -> tuple[Prepared | None, list[str]]:
    """Under a site's own rules and history: the release, unless it is a stored one, and its cost."""
    assert job.site
    site, settings = job.site
    if not settings.one_row_per_person:
        require_person(job.study, job.table)
    if job.budget:
        asked = {"epsilon": job.budget.epsilon, "delta": job.budget.delta, "exact": False}
        settings = settings.model_copy(update=asked)
    draw = plan_release(Subject(site, settings, data), State.if_any(site.state))
    return draw.prepared, describe_cost(draw)


def _would_release(found: Disclosure) -> list[str]:
    names = [*found.unblurred, *found.withheld]
    width, blur = max(len(plain(name)) for name in names), "" if found.exact else ", shown here before the blur"
    lines = [f"Would release {len(found.unblurred)} of {len(names)} coefficients{blur}:"]
    lines += [f"  {plain(name):<{width}}  {found.unblurred[name]: .6g}" for name in sorted(found.unblurred)]
    if found.withheld:
        lines += ["", "Would withhold:", *(f"  {plain(name):<{width}}  {why}" for name, why in found.withheld.items())]
    return lines
