"""A private release: once a ledger has been debited, the noise is drawn."""

from typing import Any

import numpy as np

from transsmap_agent.privacy.budget import Budget
from transsmap_agent.privacy.curator import Curator
from transsmap_agent.privacy.descent import Descent, Track
from transsmap_agent.privacy.design import Design, scale_of
from transsmap_agent.privacy.noise import Noise
from transsmap_agent.privacy.plan import COUNT, Plan, between
from transsmap_agent.privacy.ranges import with_guesses
from transsmap_agent.privacy.survey import Moments, Sizes, locate
from transsmap_agent.release import new_release
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.regression.likelihood import shrinkage
from transsmap_shared.regression.standard import StandardScale, baseline_names
from transsmap_shared.release.schedule import Piece, Schedule
from transsmap_shared.release.wire import Release
from transsmap_shared.rounding import significant
from transsmap_shared.study import Study
from transsmap_shared.threads import one_blas_thread

EFFECT = 0.2
"""The size that a standard slope is taken to have, for the part of its error that is shrinkage."""

_MOST_MOMENTS = 100  # shared columns whose moments a release has room for
_EXPOSURE = 0.1  # the share of the budget that finds a typical exposure, if the study gives none


def draw(data: Dataset, budget: Budget, site: str, secret: bytes | None = None) -> Release:
    """A release, finite whatever the rows hold. Every call spends `budget` afresh, or less if it is thrifty."""
    with one_blas_thread():
        settings = [budget.rho, budget.thrifty, data.study.model_dump_json(exclude={"name"}) if secret else None]
        return estimate(data.study, Curator(data, budget.rho, Noise.of(data, settings, secret)), budget, site)


def estimate(study: Study, curator: Curator, budget: Budget, site: str) -> Release:
    """The release, from the study and the curator's noisy answers alone."""
    figured = with_guesses(study)
    count = float(curator.ask(lambda rows: np.ones((1, len(rows))), COUNT)[0])
    plan = Plan(study, count, budget)
    if (exposure := study.outcome.exposure) and not study.outcome.typical_exposure:
        found = Sizes(lambda rows: rows.values[exposure], 8.0, curator, plan, _EXPOSURE).spread(doubt=4)
        figured = figured.with_keys(outcome=figured.outcome.model_copy(update={"typical_exposure": found}))
    scale = locate(scale_of(figured), curator, plan)
    starts = [scale.levels / scale.unit, *(each.typical_levels for each in [*figured.outcome.hazards.values()][1:])]
    design = Design(scale, plan.automatic_df)
    moments = Moments(design, curator, plan)
    descent = Descent(design, moments, starts, curator, plan)
    descent.run()
    if plan.part < 1 - COUNT - 1e-6:
        budget = budget.lowered(budget.rho * curator.spent)

    # The local and smooth terms stay behind. The baseline is for the site's own mix of them.
    matrix, shared = moments.matrix, 1 + scale.p
    own = _given_the_rest(matrix, shared) if moments.trust else matrix[:shared, :shared]
    values, errors, baseline, schedules = dict[str, float](), dict[str, float](), dict[str, float](), []
    for prefix, track in zip(study.hazards, descent.tracks, strict=True):
        theta = descent.whitener.T @ track.theta
        schedules.append(_schedule(scale, descent, track, ridge=_size(moments.ridge), **_moments(scale, moments, own)))
        estimates = _in_units(scale, schedules[-1], own, theta[1:shared])
        for name, value, error in zip(scale.names, *estimates, strict=False):
            values[prefix + name], errors[prefix + name] = float(value), significant(error, 2)
        level = theta[0] + matrix[0, shared:] / matrix[0, 0] @ theta[shared:]
        for name, value in zip(baseline_names(scale.times), track.start + track.shape + level, strict=True):
            baseline[prefix + name] = float(scale.unit * value)
    described = {"people": round(between(1, count, 1e12)), "figures": scale.figures, "schedules": schedules}
    described["baseline"] = baseline if descent.shared else None
    return new_release(study, site, values, budget.guarantee, errors=errors, **described)


def _in_units(scale: StandardScale, schedule: Schedule, moments: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """The coefficients and their errors, which cover sampling, noise and shrinkage."""
    (shrunk,), (variance,) = shrinkage([schedule], moments, moments, np.ones(1))
    missed = np.eye(scale.p) - shrunk[1:, 1:]
    variance = variance[1:, 1:] + missed @ (EFFECT**2 * np.eye(scale.p) + np.outer(slopes, slopes)) @ missed.T
    with np.errstate(all="ignore"):  # figures near their limits may overflow
        values, errors = scale.to_units @ slopes, np.sqrt(np.vecdot(scale.to_units @ variance, scale.to_units))
    return np.nan_to_num(values, posinf=0, neginf=0), np.clip(np.nan_to_num(errors, nan=1e300), 1e-300, 1e300)


def _schedule(scale: StandardScale, descent: Descent, track: Track, **more: Any) -> Schedule:
    seen, noise, used = track.first_ratio
    if descent.shared and scale.times:
        doubts = track.doubts + track.kept**2 * track.variance / track.weights
        more["pieces"] = [
            Piece(start=start, weight=significant(weight), kept=significant(kept), variance=_size(doubt))
            for start, weight, kept, doubt in zip(track.start.tolist(), track.weights, track.kept, doubts, strict=True)
        ]
    elif descent.shared:
        more["start"] = float(track.start[0] * scale.unit)
    return Schedule(
        rates=[_size(each) for each in track.rates],
        noises=[_size(each) for each in track.noises],
        averaged=descent.averaged,
        variance=_size(track.variance),
        clip=_size(track.clip),
        slope=significant(between(-1e20, seen, 1e20)),
        slope_noise=_size(noise),
        slope_used=None if descent.long else _size(used),
        dispersion=track.dispersion and _size(track.dispersion),
        **more,
    )


def _moments(scale: StandardScale, moments: Moments, own: Floats) -> dict[str, Any]:
    stated = own if moments.trust else moments.seen
    if stated is None or scale.p > _MOST_MOMENTS:
        return {}
    triangle = stated[np.tril_indices(1 + scale.p)].tolist()
    return {
        "columns": scale.names[: scale.p],
        "moments": [significant(each, 6) if moments.trust else round(each, 2) for each in triangle],
        "moments_noise": _size(moments.noise),
        "trust": significant(moments.trust),
    }


def _given_the_rest(moments: Floats, shared: int) -> Floats:
    """The mean products of the constant and the shared columns, less the covariance that the other columns explain."""
    covariance = moments - np.outer(moments[0], moments[0]) / moments[0, 0]
    across, rest = covariance[:shared, shared:], covariance[shared:, shared:]
    return np.asarray(moments[:shared, :shared] - across @ np.linalg.solve(rest + 1e-9 * np.eye(len(rest)), across.T))


def _size(value: float) -> float:
    return significant(between(1e-20, value, 1e20))
