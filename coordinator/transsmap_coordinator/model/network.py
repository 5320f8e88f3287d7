"""What a model records of the network behind it: who took part, what each source found, and what they agree on."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Literal

from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.wording import plain

BASELINE = "(baseline)"
"""The name, among the effects, of the average patient's linear predictor, or log cumulative hazard by the last time."""

Kind = Literal["private", "blurred", "exact", "published"]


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


def network_id(study: Study, sources: Iterable[Borrowed]) -> str:
    """A name for the network model of these sources, whatever their order, the date or the site that builds it."""
    figures = {name: each.model_dump(include=_FIGURES) for name, each in study.declared.items() if name in study.linear}
    parts = sorted(each.provenance.model_dump_json(exclude={"public_key", "signature"}) for each in sources)
    content = [study.fingerprint, study.outcome.model_dump(include=_FIGURES), figures, parts]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


_FIGURES = {"mean", "sd", "shares", "times", "risks", "competing_risks", "typical_exposure"}
