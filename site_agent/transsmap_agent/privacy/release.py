"""A private release: a table is read and checked, and then, once a ledger has been debited, the noise is drawn."""

from dataclasses import replace
from typing import Any

import numpy as np

from transsmap_agent.privacy.budget import Budget
from transsmap_agent.privacy.curator import Curator
from transsmap_agent.privacy.descent import Descent, Track
from transsmap_agent.privacy.design import Design, scale_of
from transsmap_agent.privacy.noise import Noise
from transsmap_agent.privacy.plan import COUNT, Plan, between
from transsmap_agent.privacy.ranges import clamped, has_ranges, with_guesses
from transsmap_agent.privacy.survey import Moments, Sizes, locate
from transsmap_agent.release import new_release
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset, load_dataset
from transsmap_shared.regression.likelihood import shrinkage
from transsmap_shared.regression.standard import StandardScale, baseline_names
from transsmap_shared.release.schedule import Piece, Schedule
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike, as_table, read_rows
from transsmap_shared.threads import one_blas_thread

EFFECT = 0.2
"""The size that a standard slope is taken to have, for the part of its error that is shrinkage."""

_MOST_MOMENTS = 100  # shared columns whose moments a release has room for
_EXPOSURE = 0.1  # the share of the budget that finds a typical exposure, if the study gives none


def load(study: Study, table: TableLike, budget: Budget) -> Dataset:
    """Make every check and read the table. Nothing is drawn, so an error here costs no budget.

    Where the owner sets ε and every number has a range, no row is checked: a value outside its range is clamped, and a
    row with a bad cell is left out. Either way the study stays whole, even if a column turns out to be empty.
    """
    with_guesses(study)
    if budget.thrifty or not has_ranges(study):
        return replace(load_dataset(study, table), study=study)
    data = Dataset.from_rows(study, clamped(study, read_rows(table, study, lenient=True)))
    return replace(data, study=study, layout=as_table(table).layout)


def draw(data: Dataset, budget: Budget, site: str, secret: bytes | None = None) -> Release:
    """A release, finite whatever the rows hold. Every call spends `budget` afresh, or less if it is thrifty."""
    with one_blas_thread():
        settings = [budget.rho, budget.thrifty, data.study.model_dump_json(exclude={"name"}) if secret else None]
        return estimate(data.study, Curator(data, budget.rho, Noise.of(data, settings, secret)), budget, site)


def estimate(study: Study, curator: Curator, budget: Budget, site: str) -> Release:
    """The release, from the study and the curator's noisy answers alone."""
    guessed, figured = bool(study.lacks_figures), with_guesses(study)
    count = float(curator.ask(lambda rows: np.ones((1, len(rows))), COUNT)[0])
    plan = Plan.of(figured, count, budget, guessed)
    if (exposure := study.outcome.exposure) and not study.outcome.typical_exposure:
        found = Sizes.of(lambda rows: rows.values[exposure], 8.0, curator, plan, _EXPOSURE).spread(doubt=4)
        figured = figured.with_keys(outcome=figured.outcome.model_copy(update={"typical_exposure": found}))
    scale = locate(scale_of(figured), curator, plan)
    starts = [scale.levels / scale.unit, *(each.typical_levels for each in [*figured.outcome.hazards.values()][1:])]
    design = Design.of(scale, plan.automatic_df)
    moments = Moments.measured(design, curator, plan)
    descent = Descent(design, moments, starts, curator, plan)
    descent.run()

    parts = {
        prefix: _Part(scale, moments, descent, each) for prefix, each in zip(study.hazards, descent.tracks, strict=True)
    }

    def joined(field: str) -> dict[str, float]:
        return {prefix + name: value for prefix, part in parts.items() for name, value in getattr(part, field).items()}

    if plan.part < 1 - COUNT - 1e-6:
        budget = budget.lowered(budget.rho * curator.spent)
    return new_release(
        study,
        site,
        joined("coefficients"),
        budget.guarantee,
        errors=joined("errors"),
        baseline=joined("baseline") if descent.shared else None,
        people=round(between(1, count, 1e12)),
        figures=scale.figures,
        schedules=[part.schedule for part in parts.values()],
    )


class _Part:
    """One outcome or hazard's part of a release. The local and smooth terms stay behind."""

    def __init__(self, scale: StandardScale, moments: Moments, descent: Descent, track: Track) -> None:
        theta, shared, matrix = descent.whitener.T @ track.theta, 1 + scale.p, moments.matrix
        means = matrix[0] / matrix[0, 0]
        level = theta[0] + means[shared:] @ theta[shared:]  # for the site's own mix of its other columns
        own = _given_the_rest(matrix, shared) if moments.trust else matrix[:shared, :shared]
        self.schedule = Schedule(
            **_steps(descent, track), **_baseline(scale, descent, track), **_moments(scale, moments, own)
        )
        (shrunk,), (variance,) = shrinkage([self.schedule], own, own, np.ones(1))
        missed, slopes = (np.eye(shared) - shrunk)[1:, 1:], theta[1:shared]
        variance = variance[1:, 1:] + missed @ (EFFECT**2 * np.eye(scale.p) + np.outer(slopes, slopes)) @ missed.T
        with np.errstate(all="ignore"):  # figures near their limits may overflow
            values, errors = scale.to_units @ slopes, np.sqrt(np.vecdot(scale.to_units @ variance, scale.to_units))
        errors = np.clip(np.nan_to_num(errors, nan=1e300), 1e-300, 1e300)
        self.coefficients = dict(zip(scale.names, np.nan_to_num(values, posinf=0, neginf=0).tolist(), strict=False))
        self.errors = {name: _rounded(error, 2) for name, error in zip(scale.names, errors, strict=False)}
        levels = scale.unit * (track.start + track.shape + level)
        self.baseline = dict(zip(baseline_names(scale.times), levels.tolist(), strict=True))


def _steps(descent: Descent, track: Track) -> dict[str, Any]:
    assert track.first_slope
    seen, noise, used = track.first_slope
    sizes = {"variance": track.variance, "clip": track.clip, "slope_noise": noise, "dispersion": track.dispersion}
    return {name: size and _size(size) for name, size in sizes.items()} | {
        "rates": [_size(each) for each in track.rates],
        "noises": [_size(each) for each in track.noises],
        "averaged": descent.averaged,
        "slope": _rounded(between(-1e20, seen, 1e20)),
        "slope_used": None if descent.long else _size(used),
    }


def _baseline(scale: StandardScale, descent: Descent, track: Track) -> dict[str, Any]:
    if not descent.shared:
        return {}
    if not scale.times:
        return {"start": float(track.start[0] * scale.unit)}
    doubts = track.doubts + track.kept**2 * track.variance / track.weights
    pieces = zip(track.start.tolist(), track.weights, track.kept, doubts, strict=True)
    return {
        "pieces": [Piece(start=a, weight=_rounded(w), kept=_rounded(k), variance=_size(v)) for a, w, k, v in pieces]
    }


def _moments(scale: StandardScale, moments: Moments, own: Floats) -> dict[str, Any]:
    stated = own if moments.trust else moments.seen
    if stated is None or scale.p > _MOST_MOMENTS:
        return {"ridge": _size(moments.ridge)}
    triangle = [
        _rounded(each, 6) if moments.trust else round(each, 2) for each in stated[np.tril_indices(1 + scale.p)].tolist()
    ]
    noise, trust = _size(moments.noise), _rounded(moments.trust)
    return {
        "ridge": _size(moments.ridge),
        "columns": scale.names[: scale.p],
        "moments": triangle,
        "moments_noise": noise,
        "trust": trust,
    }


def _given_the_rest(moments: Floats, shared: int) -> Floats:
    """The mean products of the constant and the shared columns, less the covariance that the other columns explain."""
    covariance = moments - np.outer(moments[0], moments[0]) / moments[0, 0]
    across, rest = covariance[:shared, shared:], covariance[shared:, shared:]
    return np.asarray(moments[:shared, :shared] - across @ np.linalg.solve(rest + 1e-9 * np.eye(len(rest)), across.T))


def _size(value: float) -> float:
    return _rounded(between(1e-20, value, 1e20))


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")
