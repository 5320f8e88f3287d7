"""Spotting a source that records a column in other units."""

import numpy as np

from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.panel import Panel
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.regression.basis import Basis

RATIO = 2.0
GLARING = 10.0
_FAR, _FAIRLY_FAR = 4.0, 2.7  # in standard errors
_YEARS = 1800, 2200


def odd_units(target: Folded, panel: Panel) -> Flags:
    """By source and term, where a number looks multiplied by some factor, of RATIO or more.

    Other units move a coefficient and its standard error by the same factor, which a real difference between sites does
    not do. So both must have moved, unless the source gives no errors or one of the two has moved glaringly. A private
    release is shrunk, and its errors follow its noise, so there only a glaringly large coefficient counts.
    """
    if not len(panel):
        return np.zeros(panel.beta.shape, bool)
    basis, fit, beta = target.basis, target.own_fit, panel.beta
    own, own_error = fit.theta[: basis.p], np.sqrt(np.abs(fit.inverse.matrix.diagonal()[: basis.p]) * fit.dispersion)
    usual, spread = _usual(np.vstack([own, beta]))
    doubt, errors = np.maximum(own_error, spread), np.nan_to_num(panel.errors)
    whole = np.array([not each.stretch for each in basis.study.coefficients])
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        factor, (moved, varied) = np.log(np.abs(beta / usual)), _moved(np.vstack([own_error, panel.errors]))
        distance = np.abs(beta - usual) / np.hypot(doubt, errors) * (beta != 0)
        alike = np.where(np.isnan(moved), beta * usual > 0, np.abs(moved - factor) < np.abs(factor) / 2)
        both = np.where(np.abs(moved) > np.log(RATIO) + varied, _FAIRLY_FAR, _FAR) < distance
        both &= alike & (np.abs(factor) > np.log(RATIO))
        huge = np.abs(beta) > np.maximum(GLARING * (np.abs(usual) + 2 * doubt), _FAR * errors)
        tiny = (distance > _FAR) & (factor < -2 * np.log(GLARING))
        # A site that covers little of a stretch has a large error there by right.
        odd_error = np.maximum(-moved, np.where(whole, moved, moved / 1.5)) > np.log(GLARING / 2) + 1.5 * varied
    unshrunk = np.array([[not source.scheduled] for source in panel.sources])
    return np.asarray((huge | (both | tiny | odd_error) & unshrunk) & _has_units(basis) & (own_error > 0))


def _usual(sites: Floats) -> tuple[Floats, Floats]:
    """Each term's median and spread over three sites or more, and else the first site's value."""
    several = (~np.isnan(sites)).sum(axis=0) >= 3
    among = np.where(several, sites, 0.0)
    middle = np.nanmedian(among, axis=0)
    return np.where(several, middle, sites[0]), 1.5 * np.nanmedian(np.abs(among - middle), axis=0)


def _moved(errors: Floats) -> tuple[Floats, Floats]:
    """The log of each source's error over what its term and its site's size lead one to expect, and how sites vary."""
    logs = np.log(errors / errors[0])
    logs[~np.isfinite(logs)] = np.nan
    enough = (~np.isnan(logs)).sum(axis=1, keepdims=True) >= 3
    logs = np.where(enough, logs - np.nanmedian(np.where(enough, logs, 0), axis=1, keepdims=True), np.nan)
    usual, spread = _usual(logs)
    return (logs - usual)[1:], spread


def _has_units(basis: Basis) -> Flags:
    """Not a level, a 0/1 column or a calendar year, whose slope differs widely between sites that span other years."""
    lows, highs = basis.lows[: basis.p], basis.highs[: basis.p]
    return np.asarray((basis.reaches[: basis.p] != 1) & ~((_YEARS[0] <= lows) & (highs <= _YEARS[1])))
