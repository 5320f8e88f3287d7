"""What goes with a risk by a time: its interval, and its explanation.

Both are worked out on the scale g = log(−log(1 − risk)). With one hazard, g is log H + η, and both are exact there.
"""

from collections.abc import Sequence

import numpy as np

from transsmap_coordinator.model.prediction import suffixes
from transsmap_coordinator.model.predictor import Predictor, entry_of
from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows

_NUDGE = 1e-6  # of η, for a slope where a row's η is the typical patient's
_SMALLEST, _LARGEST = 1e-300, 1 - 1e-16


class Risks:
    """One predictor's risks for some rows. Each array has a line for each of `times`, or for each hazard."""

    def __init__(self, predictor: Predictor, study: Study, rows: Rows, times: tuple[float, ...]) -> None:
        self._predictor, self._study, self._rows, self._times = predictor, study, rows, np.array(times)
        self._etas, self._entry = predictor.etas(study, rows), entry_of(study, rows)

    def bounds(self, errors: Sequence[Floats], level: float) -> tuple[Floats, Floats]:
        """`errors` holds the standard error of each row's η, for each hazard.

        Each hazard is moved to each end of its own interval. The two are estimated independently, so what each
        does to g is added in quadrature.
        """
        hazards = zip(self._predictor.baselines, errors, strict=True)
        ours, *others = (each.bounds(self._times, self._entry, error, level) for each, error in hazards)
        alone = -np.expm1(-ours[1:] * np.exp(self._etas[0]))
        if not others:
            return alone[0], alone[1]
        moves = np.zeros((2, 2, *ours[0].shape))
        for hazard, (gained, *ends) in enumerate([ours, *others]):
            shifts = np.log(np.maximum(ends, _SMALLEST) / np.maximum(gained, _SMALLEST)) * (gained > 0)
            for side, at in np.ndindex(2, len(self._times)):
                etas = self._etas + np.outer(np.eye(2)[hazard], shifts[side, at])
                moves[hazard, side, at] = self._scaled(etas, self._times[at : at + 1])[0]
        moves -= (centre := self._scaled(self._etas, self._times))
        lower, upper = centre - np.hypot(moves[0, 0], moves[1, 1]), centre + np.hypot(moves[0, 1], moves[1, 0])
        # Before the first event no factor can move the hazard, and the bound without the other causes still holds.
        return -np.expm1(-np.exp(lower)) * (ours[0] > 0), np.where(ours[0] > 0, -np.expm1(-np.exp(upper)), alone[1])

    def explained(self) -> dict[str, Floats]:
        """The typical patient's g, from the row's own entry, as `baseline`, and each column's `effect_COLUMN` on it.

        With competing causes, each hazard has its Shapley value for the change in g, and shares it among the columns
        as they share its η. An effect then depends on the time, and with several times it carries their suffixes.
        """
        predictors, names = self._predictor.hazards.values(), suffixes(self._times.tolist())
        effects = [each.effects(self._study, self._rows) for each in predictors]
        typical = np.array([np.full(len(self._rows), each.intercept) for each in predictors])
        gained = self._predictor.baselines[0].gained(self._times, self._entry)
        if len(effects) == 1:
            baselines = np.log(gained) + typical
            found = {f"effect_{column}": part for column, part in effects[0].items()}
        else:
            gaps = np.where(np.abs(self._etas - typical) < _NUDGE, _NUDGE, self._etas - typical)
            baselines, other, ours, both = (
                self._scaled(typical + gaps * np.array(moved)[:, None], self._times) for moved in np.ndindex(2, 2)
            )
            slopes = (ours - baselines + both - other) / 2 / gaps[0], (other - baselines + both - ours) / 2 / gaps[1]
            found = {
                f"effect_{column}{name}": slopes[0][at] * part + slopes[1][at] * effects[1][column]
                for at, name in enumerate(names)
                for column, part in effects[0].items()
            }
            baselines = np.where(gained > 0, baselines, -np.inf)
        return {f"baseline{name}": line for name, line in zip(names, baselines, strict=True)} | found

    def _scaled(self, etas: Floats, times: Floats) -> Floats:
        risks = self._predictor.risks(etas, self._entry, times)
        return np.asarray(np.log(-np.log1p(-np.clip(risks, _SMALLEST, _LARGEST))))
