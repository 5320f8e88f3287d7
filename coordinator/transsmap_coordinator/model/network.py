"""What a model records of the network behind it: who took part, what each source found, and what they agree on."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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
from transsmap_shared.study.outcomes import COMPETING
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
    def of(cls, pool: Pool, id: str, share: float) -> Self:
        consensus, effects = pool.consensus, _Effects.of(pool)
        votes, own = consensus.votes.sum(axis=1), effects.of_each_source() if share == 1 else [{}] * len(pool.sources)
        members = [
            Member(
                site=source.site,
                kind=source.provenance.kind if isinstance(source.provenance, Release) else "published",
                people=source.provenance.people if isinstance(source.provenance, Release) else None,
                share=vote / max(votes.sum(), 1e-300),
                standing=standing,
                effects=estimates,
            )
            for source, vote, standing, estimates in zip(pool.sources, votes, consensus.standing, own, strict=True)
        ]
        p, level = pool.scale.p, effects.matrix[-1] / pool.scale.unit
        of_level, of_slopes = level @ consensus.covariance @ level, np.vdot(consensus.covariance[:p, :p], pool.moments)
        explained = float(consensus.mean[:p] @ pool.moments @ consensus.mean[:p])
        thin = of_level > _THIN_LEVEL**2 or of_slopes > max(_THIN_SLOPES**2, explained / 2)
        return cls(id=id, share=share, members=members, effects=effects.pooled(), thin=bool(thin))

    def with_competing(self, other: Self) -> Self:
        """The network of both hazards. A member's share and standing are the means of its two."""
        members = {each.site: each for each in self.members}
        for each in other.members:
            ours = members.get(each.site, each.model_copy(update={"share": 0.0, "effects": {}}))
            effects = ours.effects | {COMPETING + name: effect for name, effect in each.effects.items()}
            both = {"share": ours.share + each.share, "standing": (ours.standing + each.standing) / 2}
            members[each.site] = ours.model_copy(update=both | {"effects": effects})
        changes = {
            "members": tuple(each.model_copy(update={"share": each.share / 2}) for each in members.values()),
            "effects": self.effects | {COMPETING + name: effect for name, effect in other.effects.items()},
        }
        return self.model_copy(update=changes)

    @property
    def unproven(self) -> tuple[str, ...]:
        """The sites whose release went in without differential privacy."""
        return tuple(each.site for each in self.members if each.standing and each.kind in ("blurred", "exact"))

    @property
    def notes(self) -> Iterator[str]:
        """What a reader of the model must be told, in full sentences."""
        if self.share < 1:
            yield f"About {self.share:.0%} of this model comes from the network, and the rest from this site's rows."
        if self.unproven:
            yield (
                f"The proof of privacy does not cover {', '.join(map(plain, self.unproven))}: "
                "a blurred or exact release went into this model."
            )
        if self.thin:
            yield (
                "The releases are too thin to support an absolute prediction, as the wide intervals show. "
                "Use the model only to rank patients, until more or larger sites have joined."
            )


@dataclass(frozen=True)
class _Effects:
    """The named effects in the study's units, as `matrix` times a pool's β, plus `origin`."""

    pool: Pool
    matrix: Floats
    origin: Floats

    @classmethod
    def of(cls, pool: Pool) -> Self:
        """A log cumulative hazard is taken as linear in the pieces, near the consensus."""
        scale, mean = pool.scale, pool.consensus.mean
        logs = scale.baseline(mean) + np.log(np.diff(scale.times or [1.0], prepend=0))
        matrix = block_diag(scale.to_units, softmax(logs) * scale.unit)
        return cls(pool, matrix, np.append(np.zeros(scale.p), logsumexp(logs) - matrix[-1] @ mean))

    @property
    def names(self) -> list[str]:
        return [*self.pool.scale.names, BASELINE]

    def pooled(self) -> dict[str, Pooled]:
        found = self.pool.consensus.times(self.matrix)
        figures = np.array(
            [found.mean + self.origin, *np.sqrt([found.covariance.diagonal(), found.between.diagonal()])]
        )
        named = zip(self.names, figures.T.tolist(), strict=True)
        return {name: Pooled(value=value, error=error, spread=spread) for name, (value, error, spread) in named}

    def of_each_source(self) -> list[dict[str, Effect]]:
        """Under a prior so wide that it only keeps them finite. An effect of which a source says nothing is omitted."""
        sources, scale = self.pool.likelihoods, self.pool.scale
        wide = block_diag(_WIDE**2 * np.eye(scale.p), _WIDE**2 + np.eye(len(scale.levels)))
        weighted = np.swapaxes(np.linalg.solve(sources.variance, sources.response), 1, 2)
        covariances = np.linalg.inv(weighted @ sources.response + np.linalg.inv(wide))
        values = (self.matrix @ covariances @ weighted @ sources.theta[..., None])[..., 0] + self.origin
        errors, most = (np.sqrt(np.abs(np.vecdot(self.matrix @ each, self.matrix))) for each in (covariances, wide))
        return [
            {name: Effect(value=v, error=e) for name, v, e, m in zip(self.names, *each, most, strict=True) if e < m / 2}
            for each in zip(values.tolist(), errors.tolist(), strict=True)
        ]


def network_id(study: Study, sources: Iterable[Borrowed]) -> str:
    """A name for the network model of these sources, whatever their order, the date or the site that builds it."""
    figures = {name: each.model_dump(include=_FIGURES) for name, each in study.declared.items() if name in study.linear}
    parts = sorted(each.provenance.model_dump_json(exclude={"public_key", "signature"}) for each in sources)
    content = [study.fingerprint, study.outcome.model_dump(include=_FIGURES), figures, parts]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
