"""From θ, which is on the scale of the standardised rows, to a predictor in the columns' own units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.model.baseline import Baseline
from transsmap_coordinator.model.pooled_baseline import Pieces
from transsmap_coordinator.model.predictor import Curve, Predictor, centres_at, curve_limits, gaps_of, patient
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.design import modelled
from transsmap_shared.study.outcomes import RiskSets


@dataclass(frozen=True)
class Conversion:
    basis: Basis
    typical: Mapping[str, float]
    target: Target | None
    """None for the network model."""
    network: Pool | None = None
    """Where the baseline is shared."""

    def predictor(self, theta: Floats) -> Predictor:
        basis, study, typical = self.basis, self.basis.study, patient(self.typical)
        centres, scaled = centres_at(study, typical), theta * basis.y_scale
        curves = {
            name: Curve.zero_at(
                modelled(study, typical, name), replace(spline, mixing=spline.mixing @ scaled[basis.spans[name]])
            )
            for name, spline in basis.splines.items()
        }
        predictor = Predictor(
            typical=dict(self.typical),
            intercept=basis.y_centre + self._probes[0] @ scaled if study.outcome.has_intercept else 0.0,
            coefficients=dict(zip(centres, (scaled[basis.slots] / basis.scales).tolist(), strict=True)),
            centres=centres,
            curves=curves,
            gaps=dict(zip(gaps_of(study), (self._probes[1:] @ scaled).tolist(), strict=True)),
            limits=curve_limits(study, self.target.sample if self.target else None),
        )
        if not study.outcome.has_intercept:
            return predictor.model_copy(update={"baseline": self._baseline(predictor, float(self._probes[0] @ scaled))})
        return (
            predictor.model_copy(update={"smearing": self._smearing(predictor)})
            if study.outcome.transform
            else predictor
        )

    def covariance(self, theta: Floats, of_theta: Floats) -> Floats:
        """That of the parameters of `Predictor.columns`.

        A baseline hazard is best known for the rows' mean under their expected events, so a Cox intercept varies as
        the typical patient's distance from that mean does. The network's is best known for the study's average patient.
        """
        basis, origin = self.basis, np.zeros(self.basis.size)
        if not basis.outcome.has_intercept and self.target and not self.network:
            design = basis.design(self.target.sample)
            origin = np.average(design.matrix, 0, basis.outcome.linearise(design.y, design.eta(theta))[0] ** 2)
        elif not basis.outcome.has_intercept:
            origin[basis.p] = 1.0
        fitted = np.array([key in basis.gaps for key in gaps_of(basis.study)], bool)[:, None]

        def converted(lines: Floats) -> Floats:
            curves = [(each.mixing[1:] - each.mixing[0]) @ lines[basis.spans[n]] for n, each in basis.splines.items()]
            linear, gaps = lines[basis.slots] / basis.scales[:, None], (self._probes[1:] * fitted) @ lines
            return np.vstack([(self._probes[0] - origin) @ lines, linear, *curves, gaps]) * basis.y_scale

        return converted(converted(of_theta).T)

    @cached_property
    def _probes(self) -> Floats:
        """The typical patient's row of the design, and then what each gap adds to it."""
        study, gaps = self.basis.study, gaps_of(self.basis.study)
        rows = patient({**dict.fromkeys(study.outcome.variables, 1.0), **self.typical}, 1 + len(gaps))
        for at, columns in enumerate(gaps.values(), 1):
            for name in columns:
                rows.values[name][at] = np.nan
        probes, place = self.basis.design(rows).matrix, {key: at for at, key in enumerate(gaps, 1)}
        probes[1:] -= probes[0]
        for key, columns in gaps.items():
            if len(columns) == 2:
                probes[place[key]] -= probes[place[columns[0]]] + probes[place[columns[1]]]
        return probes

    def _smearing(self, predictor: Predictor) -> float:
        """The mean of exp(residual): over the rows or, with too few, for normal residuals like the network's."""
        if self.network and not (self.target and self.target.folds > 1):
            return float(np.exp(self.network.dispersion * self.basis.y_scale**2 / 2))
        assert self.target
        study, rows = self.basis.study, self.target.sample
        return float(np.exp(study.outcome.response(rows.values) - predictor.eta(study, rows)).mean())

    def _baseline(self, predictor: Predictor, shift: float) -> Baseline:
        """For the typical patient, whose η is `shift` above that at the centre of the basis."""
        pieces = self.network and Pieces.of(self.network, shift)
        if self.target is None:
            assert pieces
            return pieces.baseline
        data, outcome = self.target.data, self.basis.outcome
        eta = np.concatenate(data.map(partial(predictor.eta, data.study)))
        sets = RiskSets.of(np.concatenate(data.map(lambda rows: outcome.response(rows.values))))
        if pieces:
            return pieces.updated(sets, eta, data.person)
        return (Baseline.breslow if self.target.method.textbook else Baseline.fitted)(sets, eta, data.person)
