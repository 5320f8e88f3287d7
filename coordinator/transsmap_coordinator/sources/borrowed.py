"""A source as the estimator sees it, however it arrived."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from transsmap_coordinator.sources.published import Published
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study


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

    def of_hazard(self, study: Study, prefix: str) -> Self:
        """This source for one of `study.hazards`, with the coefficients under that one's plain names."""
        if len(study.hazards) == 1:
            return self

        def picked(values: Mapping[str, float | None]) -> dict[str, float | None]:
            return {each.name: values.get(prefix + each.name) for each in study.shared_coefficients}

        errors = self.errors and picked(self.errors)
        return replace(self, coefficients=picked(self.coefficients), errors=errors, prefix=prefix)
