"""A model's equation and report for outsiders: checked, then put on record, and only then handed out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from transsmap_coordinator.averaging.folds import fold_column
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.evidence.examiner import stamp_of
from transsmap_coordinator.evidence.scores import publishable
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.publication.cohorts import Cohort
from transsmap_coordinator.report import render_edition
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.markdown import as_markdown
from transsmap_coordinator.store import Store
from transsmap_coordinator.validation.scoring import validate
from transsmap_shared.errors import DisclosureError
from transsmap_shared.service.tokens import Token
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.table import as_table
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE, MANY_PEOPLE
from transsmap_shared.wording import counted

FILES = "model.md", "report.html"
GIVES_AWAY = (
    "A publication gives away what any paper does: the model's exact coefficients, the counts of people and events, "
    f"and scores and plots for groups of at least {FEW_PEOPLE} people. It adds no noise, so someone who holds every "
    "other row could work out the last one. It cannot be taken back."
)
RISK = (
    "Comparing two publications from nearly the same rows can reveal the outcomes of the few people who differ, so "
    "override this only if the earlier one never left the site."
)


def refusal(model: FittedModel) -> str:
    """Why this model can never be published, or nothing."""
    if not model.rows:
        return "This is the network's model, whose exports are for anyone as they are. Use `transsmap export`."
    if model.record.people < MANY_PEOPLE:
        return (
            f"A model of under {MANY_PEOPLE} people cannot be published, since it would give them away. This one has "
            f"{model.record.people}. Fit it again on more, or publish the network's model."
        )
    if lacking := model.evidence.verdict.lacking:
        return f"A model with under {FEW_PEOPLE} {lacking} cannot be published, since it would give them away."
    if not model.evidence.stamp:
        return "This model's file is from before transsmap 0.3, and does not say which rows made it. Fit it again."
    return ""


@dataclass(frozen=True)
class Publication:
    edition: Edition
    pages: dict[str, str]
    """Each of `FILES`, with its content."""
    cohorts: dict[str, Cohort]

    @classmethod
    def of(
        cls,
        config: CoordinatorConfig,
        model: FittedModel,
        *,
        data: Path | None = None,
        new: Path | None = None,
        at: Sequence[float] | None = None,
    ) -> Self:
        """`data` stands in for the config's rows, `new` has rows to validate on, and `at` times for the baseline."""
        if why := refusal(model):
            raise DisclosureError(why)
        fitted = Cohort.read(model.study, config.table(data), tuple(fold_column(model.folds)))
        if stamp_of(fitted.data) != model.evidence.stamp:
            raise DisclosureError(
                f"The rows in {fitted.table.name} are not the ones that this model was fitted on. Give those with "
                "--data, or fit the model again."
            )
        edition = Edition(model, public=True, at=_checked(fitted, model.times(at)) if at else ())
        cohorts, found = {"fitted": fitted}, None
        if new:
            cohorts["validation"] = other = Cohort.read(model.study, as_table(new, model.layout))
            if (count := other.others(fitted)) < MANY_PEOPLE:
                raise DisclosureError(
                    f"A published validation needs at least {MANY_PEOPLE} people whom the model was not fitted on, "
                    f"and {other.table.name} has {count}."
                )
            found = validate(model, other.table, at=at[0] if at else None, level=0.95, public=True)
            if found.doubt:
                raise DisclosureError(f"This validation cannot be published. {found.doubt}")
        pages = as_markdown(edition), render_edition(edition, found)
        return cls(edition, dict(zip(FILES, pages, strict=True)), cohorts)

    def clashes(self, store: Store) -> Iterator[str]:
        """Each earlier publication of this outcome that has nearly the same people, in a sentence."""
        earlier = store.publications()
        for kind, cohort in self.cohorts.items():
            for entry in () if any(cohort.is_in(entry, self._model) for entry in earlier) else earlier:
                if (count := cohort.differing(entry)) is not None and count < MANY_PEOPLE:
                    yield (
                        f"Figures of this outcome were published on {entry['time'][:10]}. The {kind} rows are known "
                        f"to differ from theirs by only {counted(count, 'person', 'people')}, and {MANY_PEOPLE} must."
                    )

    def check(self, store: Store, override: str = "") -> str:
        """The clash that `override` sets aside, if there is one."""
        if (clash := next(self.clashes(store), "")) and not override.strip():
            raise DisclosureError(f"{clash} {RISK} To do so, give a reason, in the form or with --override.")
        return clash

    def record(self, store: Store, override: str = "", by: Token | None = None, id: str | None = None) -> None:
        """Must come before any page is handed out. `id` is the model's in the service."""
        earlier, clash = store.publications(), self.check(store, override)
        new = [each for each in self.cohorts.values() if not any(each.is_in(old, self._model) for old in earlier)]
        detail = " and ".join(f"{counted(c.data.people, 'person', 'people')} ({k})" for k, c in self.cohorts.items())
        detail += f", overriding the rule on repeats: {override.strip()}" * bool(clash)
        if not store.add_publication([each.entry(self._model) for each in new], len(earlier), by, id, detail):
            raise DisclosureError("Another publication was made at the same moment. Try again.")

    @property
    def _model(self) -> str:
        return sha256(self.edition.model.record.predictor.model_dump_json().encode()).hexdigest()


def _checked(fitted: Cohort, times: Sequence[float]) -> tuple[float, ...]:
    """The times, if the baseline's rise from each to the next tells of no single event."""
    data, times = fitted.data, sorted(times)
    sets = RiskSets.of(np.concatenate(data.map(lambda rows: data.study.outcome.response(rows.values))))
    if lost := sorted(set(times) - set(publishable(sets, data.person, times))):
        raise DisclosureError(
            f"The time {lost[0]:g} cannot be published. Each needs {FEW_EVENTS} events of each cause since the one "
            f"before, and {FEW_PEOPLE} people still followed. Give other times with --at."
        )
    return tuple(times)
