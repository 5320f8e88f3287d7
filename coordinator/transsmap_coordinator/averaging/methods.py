"""The three methods, by name."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from transsmap_coordinator.averaging.auto import auto
from transsmap_coordinator.averaging.candidates import Shortlist, paper, refit
from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.panel import Panel
from transsmap_shared.regression.basis import Shape
from transsmap_shared.regression.lasso import Grid, paper_grid
from transsmap_shared.regression.learners import Learner
from transsmap_shared.study import Study

MethodName = Literal["auto", "refit", "paper"]


@dataclass(frozen=True)
class Method:
    shortlist: Callable[[Folded, Panel], Shortlist]
    shape: Shape = field(default_factory=Shape)
    grid: Grid | None = None
    textbook: bool = True
    """If not, it bounds wild values, smooths a baseline hazard, and may take a large table's loss as a quadratic."""
    least_squares_only: bool = False

    def learner(self, study: Study) -> Learner:
        """The lasso could not tell a departure from a shared curve's own slopes, so it gets none."""
        return Learner.of(study, replace(self.shape, departures=False) if study.penalty else self.shape, self.grid)


METHODS: dict[str, Method] = {
    "auto": Method(auto, Shape(departures=True, round_knots=True), textbook=False),
    "refit": Method(refit),
    "paper": Method(paper, Shape(df=3), paper_grid, least_squares_only=True),
}
