"""From θ, which is on the scale of the standardised rows, to a predictor in the columns' own units."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.posterior import error_of
from transsmap_coordinator.model.baseline import Baseline
from transsmap_coordinator.model.network import shares_of
from transsmap_coordinator.model.pooled_baseline import Pieces
from transsmap_coordinator.model.predictor import Curve, Predictor, centres_at, curve_limits, gaps_of, patient
from transsmap_coordinator.model.scope import Scope, given_names, typical_by_figures, typical_patient
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.design import modelled
from transsmap_shared.study.outcomes import RiskSets

_LEAST_WEIGHT = 1e-6


class Conversion:
    """One hazard of a model, from a `target` and its `fit` or, without them, from the network's consensus alone.

    `panel` holds the sources that are left after screening. `pool` is their consensus, where the baseline is shared.
    """

    def __init__(self, panel: Panel, target: Target | None = None, fit: WeightedFit | None = None) -> None:
        self.panel, self.target, self._fit, self.pool = panel, target, fit, panel.network if len(panel) else None
        self.has_folds = target is not None and target.folds > 1
        if target and fit:
            self._basis, self._theta, self.weights = target.folded.basis, fit.theta, fit.site_weights
        elif self.pool:
            self._basis, shares = self.pool.basis(), shares_of(self.pool)
            mean = panel.consensus_on(self._basis).mean
            self._theta = np.pad(mean, (0, self._basis.size - len(mean)))
            self.weights = {TARGET: 0.0} | {site: shares[site] for site in panel.sites}
        study = self._basis.study
        borrowed = given_names(each.coefficients for each in panel.sources if self.weights[each.site] > _LEAST_WEIGHT)
        own = Scope.of(target.data, borrowed) if target else None
        self.scope = own if own and not self.pool else Scope.of_figures(study, borrowed, own)
        self._typical = (
            typical_patient(study, target.sample.rows, self._basis.commonest, self.scope.yes_no) if target else {}
        )
        self._typical |= {} if self.has_folds else typical_by_figures(study)
        self.predictor = self._predictor(self._theta, self.pool)

    def alone(self) -> Predictor:
        """What the same method gives without sources."""
        assert self._fit
        return self._predictor(self._fit.alone().theta, None)

    @property
    def dispersion(self) -> float:
        """The variance of the outcome about the model, over the family's variance."""
        measured = self._fit or self.pool
        assert measured
        return measured.dispersion * self._basis.y_scale**2

    def _predictor(self, theta: Floats, pool: Pool | None) -> Predictor:
        basis, study, typical = self._basis, self._basis.study, patient(self._typical)
        centres, scaled = centres_at(study, typical), theta * basis.y_scale
        curves = {
            name: Curve.zero_at(
                modelled(study, typical, name), replace(spline, mixing=spline.mixing @ scaled[basis.spans[name]])
            )
            for name, spline in basis.splines.items()
        }
        predictor = Predictor(
            typical=self._typical,
            intercept=basis.y_centre + self._probes[0] @ scaled if study.outcome.has_intercept else 0.0,
            coefficients=dict(zip(centres, (scaled[basis.slots] / basis.scales).tolist(), strict=True)),
            centres=centres,
            curves=curves,
            gaps=dict(zip(gaps_of(study), (self._probes[1:] @ scaled).tolist(), strict=True)),
            limits=curve_limits(study, self.target.sample.rows if self.target else None),
        )
        if not study.outcome.has_intercept:
            baseline = self._baseline(predictor, float(self._probes[0] @ scaled), pool)
            return predictor.model_copy(update={"baseline": baseline})
        if study.outcome.transform:
            return predictor.model_copy(update={"smearing": self._smearing(predictor)})
        return predictor

    def covariance(self) -> Floats:
        """That of the parameters of `Predictor.columns`.

        A baseline hazard is best known for the rows' mean under their expected events, so a Cox intercept varies as
        the typical patient's distance from that mean does. The network's is best known for the study's average patient.
        """
        basis, origin = self._basis, np.zeros(self._basis.size)
        if not basis.outcome.has_intercept and self.target and not self.pool:
            design = self.target.sample.design
            origin = np.average(design.matrix, 0, basis.outcome.linearise(design.y, design.eta(self._theta))[0] ** 2)
        elif not basis.outcome.has_intercept:
            origin[basis.p] = 1.0
        fitted = np.array([key in basis.gaps for key in gaps_of(basis.study)], bool)[:, None]

        def converted(lines: Floats) -> Floats:
            curves = [(each.mixing[1:] - each.mixing[0]) @ lines[basis.spans[n]] for n, each in basis.splines.items()]
            linear, gaps = lines[basis.slots] / basis.scales[:, None], (self._probes[1:] * fitted) @ lines
            return np.vstack([(self._probes[0] - origin) @ lines, linear, *curves, gaps]) * basis.y_scale

        if self._fit:
            return converted(converted(error_of(self._fit)).T)
        # Nothing is known of the site, so the sites' differences add to the consensus's own error.
        found = self.panel.consensus_on(basis)
        return converted(converted(np.pad(found.covariance + found.between, (0, basis.size - len(found.mean)))).T)

    @cached_property
    def _probes(self) -> Floats:
        """The typical patient's row of the design, and then what each gap adds to it."""
        study, gaps = self._basis.study, gaps_of(self._basis.study)
        rows = patient({**dict.fromkeys(study.outcome.variables, 1.0), **self._typical}, 1 + len(gaps))
        for at, columns in enumerate(gaps.values(), 1):
            for name in columns:
                rows.values[name][at] = np.nan
        probes, place = self._basis.design(rows).matrix, {key: at for at, key in enumerate(gaps, 1)}
        probes[1:] -= probes[0]
        for key, columns in gaps.items():
            if len(columns) == 2:
                probes[place[key]] -= probes[place[columns[0]]] + probes[place[columns[1]]]
        return probes

    def _smearing(self, predictor: Predictor) -> float:
        """The mean of exp(residual): over the rows or, with too few, for normal residuals like the network's."""
        if self.pool and not self.has_folds:
            return float(np.exp(self.pool.dispersion * self._basis.y_scale**2 / 2))
        assert self.target
        study, rows = self._basis.study, self.target.sample.rows
        return float(np.exp(study.outcome.response(rows.values) - predictor.eta(study, rows)).mean())

    def _baseline(self, predictor: Predictor, shift: float, pool: Pool | None) -> Baseline:
        """For the typical patient, whose η is `shift` above that at the centre of the basis."""
        if self.target is None:
            assert pool
            return Pieces.of(pool, shift).baseline
        data, outcome = self.target.data, self._basis.outcome
        eta = np.concatenate(data.map(partial(predictor.eta, data.study)))
        sets = RiskSets.of(np.concatenate(data.map(lambda rows: outcome.response(rows.values))))
        if pool:
            return Pieces.of(pool, shift).updated(sets, eta, data.person)
        return (Baseline.breslow if self.target.method.textbook else Baseline.fitted)(sets, eta, data.person)
