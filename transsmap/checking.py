"""What a study would read, leave out, withhold and release. It is for the owner's terminal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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
from transsmap_coordinator.fitting import fit_model
from transsmap_shared.data.dataset import Dataset, load_dataset
from transsmap_shared.data.figures import Comparison
from transsmap_shared.errors import ConfigError, StudyError
from transsmap_shared.study import Study
from transsmap_shared.table import Table, as_table, read_rows
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.wording import plain


@dataclass(frozen=True)
class Job:
    study: Study
    table: Table
    budget: Budget | None = None
    site: tuple[SiteConfig, StudySettings] | None = None  # whose rules and history hold
    target: CoordinatorConfig | None = None  # a target fits, and releases nothing

    def read(self) -> Dataset:
        """The usable rows, with every check that a release or a fit makes."""
        if self.target and not self.budget:
            return load_dataset(self.study, self.table, labels=fold_column(self.target.folds))
        exact = bool(self.site and self.site[1].exact and not self.budget)
        return Protection(exact, self.budget).load(self.study, self.table)

    def account(self, data: Dataset) -> list[str]:
        """The columns and the rows that were read."""
        study, gaps = self.study, Counter({} if data.incomplete else data.gaps)
        people = f", of {data.people:,} people" if study.id else ""
        lines = [f"Study {study.name}, with {self.table.name}"]
        lines += [f"  {line}" for line in describe_columns(study, self.table.layout)]
        lines.append(f"Read {data.n + data.incomplete:,} rows. {data.n:,} are usable{people}.")
        if data.incomplete and self.budget:
            lines.append(f"Left out for a missing or bad value: {data.incomplete:,} rows.")
        elif data.incomplete:
            lines.append(f"Left out for a missing value: {data.incomplete:,} rows.{data.remedy}")
            for rows in read_rows(self.table, study):
                gaps.update({name: int(gap.sum()) for name, gap in rows.gaps().items()})
        if any(data.gaps.values()):
            lines.append("Rows that lack only a predictor are kept, and the value is filled in.")
        lines += [f"  {name}: {count:,} missing" for name, count in gaps.items() if count]
        if study.absent:
            lines.append(f"Never recorded here: {', '.join(study.absent)}.")
        return lines

    def doubts(self, found: list[Comparison]) -> Iterator[str]:
        """A repeating identifier and each column far from the figures, unless a site's release will name it."""
        if not self.site and (column := repeating_identifier(self.table, self.study)):
            yield (
                f"{column!r} looks like an identifier, and its values repeat. If one person has several rows, add "
                f'id = "{column}" to the study. Without it, cross-validation is too hopeful, and a release is refused '
                "unless its owner states one_row_per_person."
            )
        settings = self.site[1] if self.site else self.target
        far = [each for each in found if each.doubt and not (settings and each.column in settings.confirmed)]
        yield from (each.message(self.table.layout) for each in far if not (self.site and each.stops))

    def outlook(self, data: Dataset) -> list[str]:
        """What would come of the rows, under a site's own rules and history. Raises as a release or a fit would."""
        if self.target and not self.budget:
            fit_model(data, [], method=self.target.method, folds=self.target.folds, seed=self.target.seed)
            return ["The target can be fitted on these rows. It releases nothing."]
        if not self.site:
            return _forecast(Protection(budget=self.budget).prepare(data), [])
        site, settings = self.site
        if not settings.one_row_per_person:
            require_person(self.study, self.table)
        if self.budget:
            asked = {"epsilon": self.budget.epsilon, "delta": self.budget.delta, "exact": False}
            settings = settings.model_copy(update=asked)
        draw = plan_release(Subject(site, settings, data), State.if_any(site.state))
        return _forecast(draw.prepared, describe_cost(draw))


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


def _forecast(prepared: Prepared | None, cost: list[str]) -> list[str]:
    if prepared is None:
        return [*cost, "The agent would publish it again, and make no new one."]
    everything = [f"Would release all {len(prepared.data.study.released_names)} coefficients."]
    values = _would_release(prepared.found) if prepared.found else everything
    return [*values, "", *describe_kind(prepared), *cost, "Nothing was released."]


def _would_release(found: Disclosure) -> list[str]:
    names = [*found.unblurred, *found.withheld]
    width, blur = max(len(plain(name)) for name in names), "" if found.exact else ", shown here before the blur"
    lines = [f"Would release {len(found.unblurred)} of {len(names)} coefficients{blur}:"]
    lines += [f"  {plain(name):<{width}}  {found.unblurred[name]: .6g}" for name in sorted(found.unblurred)]
    if found.withheld:
        lines += ["", "Would withhold:", *(f"  {plain(name):<{width}}  {why}" for name, why in found.withheld.items())]
    return lines
