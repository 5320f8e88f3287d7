"""What a model records of the network behind it: who took part, what each source found, and what they agree on."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Literal, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.arrays import Floats
from transsmap_shared.release.wire import Release
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.wording import plain

BASELINE = "(baseline)"
"""The name, among the effects, of the average patient's linear predictor, or log cumulative hazard by the last time."""

Kind = Literal["private", "blurred", "exact", "published"]

_FIGURES = {"mean", "sd", "shares", "times", "risks", "competing_risks", "typical_exposure"}
_THIN_LEVEL, _THIN_SLOPES = 0.25, 0.3
"""A network is thin if its baseline's standard error exceeds the first, or if its slopes' errors move η by more than
the second, and by at least half as much variance as the slopes explain."""
_WIDE = 30.0


class Effect(Settings):
    """An estimate and its standard error, on the link's scale and in the column's own units."""

    value: float
    error: float


class Pooled(Effect):
    """The network's mean of an effect."""

    spread: float
    """The standard deviation of the true effect between sites."""


class Member(Settings):
    """One source of a network model."""

    site: str
    kind: Kind
    people: int | None
    """As its release gives it, with noise."""
    share: float
    """Its part in the pooled effects. The members' shares sum to 1."""
    standing: float
    """What its precision is multiplied by: 1 where it agrees with the others, and 0 where it is left out."""
    effects: dict[str, Effect]
    """Its own estimates, without a private release's shrinkage. Only the network model itself holds them."""


class Network(Settings):
    """The consensus that a model with a shared baseline starts from."""

    id: str
    share: float
    """How much of this model is the network's, and not the target's rows'. It is 1 for the network model itself."""
    members: tuple[Member, ...]
    effects: dict[str, Pooled]
    thin: bool
    """Whether the releases are too few or too small to support an absolute prediction."""

    @classmethod
    def of(cls, pools: Mapping[str, Pool], id: str, share: float) -> Self:
        """From the pool of each hazard. A member's share and standing are its means over them."""
        effects: dict[str, Pooled] = {}
        own: dict[str, dict[str, Effect]] = {}
        standings: dict[str, list[float]] = {}
        for prefix, pool in pools.items():
            matrix, offset = _in_units(pool)
            names, found = [prefix + name for name in (*pool.scale.names, BASELINE)], pool.consensus.times(matrix)
            figures = zip(
                names, found.mean + offset, found.covariance.diagonal(), found.between.diagonal(), strict=True
            )
            effects |= {name: Pooled(value=value, error=v**0.5, spread=b**0.5) for name, value, v, b in figures}
            for source, standing in zip(pool.sources, pool.consensus.standing, strict=True):
                standings.setdefault(source.site, []).append(standing)
            for site, estimates in _own_effects(pool, names) if share == 1 else ():
                own[site] = own.get(site, {}) | estimates
        origins = {source.site: source.provenance for pool in pools.values() for source in pool.sources}
        shares = [shares_of(pool) for pool in pools.values()]
        members = [
            Member(
                site=site,
                kind=origin.kind if isinstance(origin, Release) else "published",
                people=origin.people if isinstance(origin, Release) else None,
                share=fmean(each.get(site, 0.0) for each in shares),
                standing=fmean(standings[site]),
                effects=own.get(site, {}),
            )
            for site, origin in origins.items()
        ]
        return cls(id=id, share=share, members=members, effects=effects, thin=_is_thin(pools[""]))

    @property
    def notes(self) -> Iterator[str]:
        """What a reader of the model must be told, in full sentences."""
        if self.share < 1:
            yield f"About {self.share:.0%} of this model comes from the network, and the rest from this site's rows."
        if unproven := [plain(m.site) for m in self.members if m.standing and m.kind in ("blurred", "exact")]:
            yield (
                f"The proof of privacy does not cover {', '.join(unproven)}: "
                "a blurred or exact release went into this model."
            )
        if self.thin:
            yield (
                "The releases are too thin to support an absolute prediction, as the wide intervals show. "
                "Use the model only to rank patients, until more or larger sites have joined."
            )


def shares_of(pool: Pool) -> dict[str, float]:
    """Each source's part in the pooled effects."""
    votes = pool.consensus.votes.sum(axis=1)
    return {source.site: vote / max(votes.sum(), 1e-300) for source, vote in zip(pool.sources, votes, strict=True)}


def _in_units(pool: Pool) -> tuple[Floats, Floats]:
    """The effects in the study's units are the first times a pool's β, plus the second.

    A log cumulative hazard is taken as linear in the pieces, near the consensus.
    """
    scale, mean = pool.scale, pool.consensus.mean
    logs = scale.baseline(mean) + np.log(np.diff(scale.times or [1.0], prepend=0))
    matrix = block_diag(scale.to_units, softmax(logs) * scale.unit)
    return matrix, np.append(np.zeros(scale.p), logsumexp(logs) - matrix[-1] @ mean)


def _is_thin(pool: Pool) -> bool:
    p, consensus, level = pool.scale.p, pool.consensus, _in_units(pool)[0][-1] / pool.scale.unit
    of_level, of_slopes = level @ consensus.covariance @ level, np.vdot(consensus.covariance[:p, :p], pool.moments)
    explained = float(consensus.mean[:p] @ pool.moments @ consensus.mean[:p])
    return bool(of_level > _THIN_LEVEL**2 or of_slopes > max(_THIN_SLOPES**2, explained / 2))


def _own_effects(pool: Pool, names: list[str]) -> Iterator[tuple[str, dict[str, Effect]]]:
    """Under a prior so wide that it only keeps them finite. An effect of which a source says nothing is omitted."""
    sources, scale, (matrix, offset) = pool.likelihoods, pool.scale, _in_units(pool)
    wide = block_diag(_WIDE**2 * np.eye(scale.p), _WIDE**2 + np.eye(len(scale.levels)))
    weighted = np.swapaxes(np.linalg.solve(sources.variance, sources.response), 1, 2)
    covariances = np.linalg.inv(weighted @ sources.response + np.linalg.inv(wide))
    values = (matrix @ covariances @ weighted @ sources.theta[..., None])[..., 0] + offset
    errors, most = (np.sqrt(np.abs(np.vecdot(matrix @ each, matrix))) for each in (covariances, wide))
    for source, *figures in zip(pool.sources, values.tolist(), errors.tolist(), strict=True):
        named = zip(names, *figures, most, strict=True)
        yield source.site, {name: Effect(value=v, error=e) for name, v, e, largest in named if e < largest / 2}


def network_id(study: Study, sources: Iterable[Borrowed]) -> str:
    """A name for the network model of these sources, whatever their order, the date or the site that builds it."""
    figures = {name: each.model_dump(include=_FIGURES) for name, each in study.declared.items() if name in study.linear}
    parts = sorted(each.provenance.model_dump_json(exclude={"public_key", "signature"}) for each in sources)
    content = [study.fingerprint, study.outcome.model_dump(include=_FIGURES), figures, parts]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
