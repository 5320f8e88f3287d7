"""A source as the estimator sees it, however it arrived."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from transsmap_coordinator.sources.published import Published
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study

USUAL_ROWS = 200
_BOUNDING, _BLUR = 1.3, 7.0  # what a blurred release's variance gains from its bounds, and from each term's noise


@dataclass(frozen=True)
class Borrowed:
    site: str
    coefficients: Mapping[str, float | None]
    """One for each of the study's `released_names`."""
    errors: Mapping[str, float | None] | None
    provenance: Release | Published
    prefix: str = ""
    """Which of `Study.hazards` the coefficients are for, once `of_hazard` has picked one."""

    @classmethod
    def of(cls, release: Release) -> Self:
        return cls(release.site, release.coefficients, release.errors, release)

    @cached_property
    def scheduled(self) -> Release | None:
        """For this hazard, a private release that says how it was fitted, and so how far it is shrunk."""
        release = self.provenance
        if not (isinstance(release, Release) and release.schedules):
            return None
        return release.for_hazard(bool(self.prefix)) if len(release.schedules) > 1 else release

    @property
    def worth(self) -> float:
        """For a source without standard errors: the rows of an exact fit that would be as precise."""
        if not (isinstance(self.provenance, Release) and (people := self.provenance.people)):
            return USUAL_ROWS
        return people / (_BOUNDING + _BLUR * len(self.provenance.coefficients) / people)

    def of_hazard(self, study: Study, prefix: str) -> Self:
        """This source for one of `study.hazards`, with the coefficients under that one's plain names."""
        if len(study.hazards) == 1:
            return self

        def picked(values: Mapping[str, float | None]) -> dict[str, float | None]:
            return {each.name: values.get(prefix + each.name) for each in study.shared_coefficients}

        errors = self.errors and picked(self.errors)
        return replace(self, coefficients=picked(self.coefficients), errors=errors, prefix=prefix)
