"""What the paper compares with. Each needs raw rows, or a statistic that no site releases."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from transsmap.research.methods.lassos import BLOCKS, Sample
from transsmap.research.methods.pooling import pool
from transsmap.research.methods.trial import Estimate, Member, Trial
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.blocks import deal
from transsmap_shared.regression.design import linear_columns, modelled
from transsmap_shared.regression.lasso import Profile
from transsmap_shared.regression.solvers import maximise
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows


def simple_average(trial: Trial) -> Estimate:
    return _averaged(trial, np.ones(1 + len(trial.sources)))


def smoothed(trial: Trial, *, bic: bool) -> Estimate:
    """Weights in proportion to exp(−IC/2), where IC = log(RSS/n) + k × degrees of freedom / n, and k is log n or 2.

    For a yes/no or count outcome, the mean deviance takes the place of the logarithm.
    """

    def criterion(site: Member) -> float:
        basis, n = site.local.basis, site.data.n
        misfit = np.log(max(site.loss, 1e-300)) if basis.outcome.quadratic else site.loss
        return float(misfit + (np.log(n) if bic else 2) * (site.local.fit.edf if trial.count_splines else basis.p) / n)

    criteria = np.array([criterion(site) for site in (trial.target, *trial.sources)])
    return _averaged(trial, np.exp((criteria.min() - criteria) / 2) + 1e-300)


def _averaged(trial: Trial, weights: Floats) -> Estimate:
    """Each coefficient is the weighted mean over the sites that give it."""
    own = trial.target.local.coefficients
    given = np.array([[*own.values()], *([s.release.coefficients[name] for name in own] for s in trial.sources)], float)
    return _with_beta(trial, weights @ np.nan_to_num(given) / (weights @ ~np.isnan(given)))


def _with_beta(trial: Trial, beta: Floats) -> Estimate:
    """The paper keeps the target's intercept and curves, which suits centred columns only. Else they are refitted."""
    basis, fit = trial.target.local.basis, trial.target.local.fit
    scaled = beta / basis.units
    if not trial.target.paper:
        return trial.estimate(maximise(trial.target.design.expand, fit.prior.holding(scaled[None])))
    shift = (scaled - fit.theta[: basis.p]) @ (basis.centre / basis.scale)
    return trial.estimate(np.r_[scaled, fit.theta[basis.p] + shift, fit.theta[basis.p + 1 :]])


def pooled(trial: Trial) -> Estimate:
    """One β from all the rows, by the lasso if the study uses it."""
    target = trial.target
    if not target.data.study.penalty:
        return trial.estimate(pool(target.share, [site.share for site in trial.others]))
    rows = Sample.join([_within_site(site, trial) for site in (target, *trial.others)])
    return _with_beta(trial, rows.tuned(rows.rate * np.linspace(1, 0.1, 20) if target.paper else None)[:-1])


def _within_site(site: Member, trial: Trial) -> Sample:
    """The target's linear terms and y at a site, less what that site's intercept and curves explain."""
    basis, n = site.local.basis, site.data.n
    x, y = Profile(site.design, site.local.fit.prior).residualised
    columns = dict(zip((term.name for term in basis.study.coefficients), (x[:n] * basis.scale).T, strict=True))
    names = [term.name for term in trial.target.data.study.coefficients]
    return Sample(_side_by_side(columns, names, n), y[:n] * basis.y_scale, deal(site.data, BLOCKS, trial.seed))


def on_raw_rows(trial: Trial, fit: Callable[[Sample, Sequence[Sample]], Floats]) -> Estimate:
    """A method for linear models. It gets every column as a linear one, standardised at the target."""
    study = trial.target.data.study
    own = _as_linear(study, trial.target.rows)
    centre = {name: x.mean() for name, x in own.items()}
    scale = np.array([x.std() or 1.0 for x in own.values()])

    def matrix(at: Study, rows: Rows) -> Floats:
        centred = {name: x - centre[name] for name, x in _as_linear(at, rows).items() if name in own}
        return np.asarray(_side_by_side(centred, list(own), len(rows)) / scale)

    def sample(site: Member) -> Sample:
        return Sample(matrix(site.data.study, site.rows), site.y, deal(site.data, BLOCKS, trial.seed))

    found = fit(sample(trial.target), [sample(site) for site in trial.others])
    eta = matrix(study, trial.new) @ found[:-1] + found[-1]
    return Estimate(eta[None], (found[:-1] / scale)[: len(study.coefficients)])


def _as_linear(study: Study, rows: Rows) -> dict[str, Floats]:
    """A missing value takes the mean of its column in these rows."""
    wanted = study.coefficients + study.local_coefficients
    columns = dict(zip((each.name for each in wanted), linear_columns(study, rows, wanted), strict=True))
    columns |= {name: modelled(study, rows, name) for name in study.smooth if name not in study.absent}
    return {name: np.nan_to_num(x, nan=float(np.nanmean(x))) for name, x in columns.items()}


def _side_by_side(columns: Mapping[str, Floats], names: Sequence[str], n: int) -> Floats:
    """A column that the site does not record is zero."""
    return np.column_stack([columns.get(name, np.zeros(n)) for name in names])
