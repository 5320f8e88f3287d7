"""What a model holds."""

from pydantic import Field

from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.model.covariance import Covariance
from transsmap_coordinator.model.network import Network
from transsmap_coordinator.model.predictor import Predictor
from transsmap_coordinator.model.scope import Scope
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.roll import Roll
from transsmap_shared.release.wire import Release
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.table import Layout


class Record(Settings):
    """All that a prediction needs, and what made it."""

    version: str
    site: str | None = None
    date: str | None = None
    study: Study
    layout: Layout
    method: MethodName
    folds: int | str
    seed: int
    rows: int
    people: int
    incomplete: int
    """Rows left out for a missing value."""
    wild: tuple[str, ...] = ()
    """The columns in which a wild value was bounded."""
    apart: tuple[str, ...] = ()
    """The columns in which the target stands so far from the sources that it borrowed nothing for them."""
    weights: dict[str, float]
    competing_weights: dict[str, float] = Field(default_factory=dict)
    """With competing causes, the weights for their hazard. `weights` are then for the event's."""
    releases: tuple[Release, ...]
    """Those that were weighted."""
    screened: tuple[Release, ...]
    """Those that arrived whole, but were left out as implausible."""
    papers: tuple[Published, ...] = ()
    """Weighted or left out."""
    left_out: dict[str, str]
    stale: dict[str, str]
    predictor: Predictor
    scope: Scope
    roll: Roll | None = None
    """In a network's file, its members' keys and validation releases."""
    network: Network | None = None
    """Where the baseline is shared. With no `rows`, this is the network model itself."""

    @property
    def typical(self) -> dict[str, float]:
        return self.predictor.typical

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.scope.ranges


class Appendix(Settings):
    """What only intervals and a validation need, so that a bare fit need not work it out. Format 1 has none of it."""

    errors: dict[str, float] = Field(default_factory=dict)
    """Each coefficient's standard error. The lasso gives none."""
    covariance: Covariance | None = None
    """Where the prediction is a risk, or there were no folds to measure its errors."""
    dispersion: float | None = None
    """Without folds, the variance of a continuous outcome about its mean, or that of a count over its mean."""
    competing_covariance: Covariance | None = None
    alone: Predictor | None = None
    """What the same method gives without sources."""
