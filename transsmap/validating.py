"""A site's validation release: the network model, rebuilt without this site, scored on its rows through the curator."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from transsmap_agent.privacy import Budget, Curator, Noise
from transsmap_agent.release import heading
from transsmap_coordinator.consortium.members import sources_of
from transsmap_coordinator.consortium.tallies import describe, lines_of, plan_for, tally
from transsmap_coordinator.fitting import network_model
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.sources.gathering import gather
from transsmap_coordinator.sources.trust import same_site
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import ConfigError
from transsmap_shared.release.validation import Plan, ValidationRelease
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import MANY_PEOPLE

RHO = 0.08
"""What a validation release costs, unless the owner's releases cost less."""
SHARES = (0.1, 0.65, 0.25)
"""Of that, for the count of people, the table of predictions and outcomes, and the description of the patients."""


def budget_within(release: Budget) -> Budget:
    return release.lowered(min(RHO, release.rho))


@dataclass(frozen=True)
class Trial:
    """All that a site is asked, fixed before its rows are read. It comes from outside, so none of it is trusted.

    The rows are read by the site's own `study`, never by the network's, whose ranges or levels could make them fail.
    """

    study: Study
    validates: str
    plan: Plan
    model: FittedModel
    """The network model without this site."""

    @classmethod
    def of(cls, study: Study, network: FittedModel, site: str, public_key: str | None = None) -> Self:
        if network.rows or network.network is None:
            raise ConfigError("That is one site's model. Give the network's file, which `transsmap network` writes.")
        if network.study.fingerprint != study.fingerprint:
            raise ConfigError(f"That network's study is not {study.name!r} as this site has it. Agree on one file.")
        others = [
            each
            for each in sources_of(network)
            if not isinstance(each, Release)
            or not (same_site(each.site, site) or each.public_key == (public_key or ""))
        ]
        if not others:
            raise ConfigError("This site is the network's only member, so there is no model without it to validate.")
        sizes = [each.people or MANY_PEOPLE for each in network.network.members if each.standing] or [MANY_PEOPLE]
        plan = plan_for(network.study, network.record.predictor, sizes)
        return cls(study, network.network.id, plan, network_model(network.study, gather(network.study, others).sources))

    def draw(self, data: Dataset, budget: Budget, site: str, secret: bytes | None = None) -> ValidationRelease:
        """`data` has every row with an outcome, whatever its gaps. Every call spends `budget` afresh."""
        noise = Noise.of(data, [self.validates, budget.rho], secret)
        return self.ask(Curator(data, budget.rho, noise), budget, site)

    def ask(self, curator: Curator, budget: Budget, site: str) -> ValidationRelease:
        people = curator.ask(lambda rows: np.ones((1, len(rows))), SHARES[0])
        table = curator.ask(self._tally, SHARES[1], summed=self._in_spells)
        sums = iter(curator.ask(self._description, SHARES[2]).tolist())
        return ValidationRelease(
            **heading(self.study, site),
            validates=self.validates,
            privacy=budget.guarantee,
            plan=self.plan,
            people=people.item(),
            table=tuple(map(tuple, table.tolist())),
            patients={name: tuple(islice(sums, lines)) for name, lines in lines_of(self.model.study).items()},
            noise=tuple(map(curator.sd, SHARES)),
        )

    @property
    def _in_spells(self) -> bool:
        """Whether a person's follow-up may be cut into rows, which then add up, and are halved to stay in bounds."""
        return bool(self.study.id) and self.study.outcome.entry in self.study.variables

    def _tally(self, rows: Rows) -> tuple[Floats, Floats]:
        """A column that this site never records takes the typical patient's value, as it would in use here."""
        typical = self.model.record.typical
        filled = {name: np.full(len(rows), np.nan if self.model.study.impute else typical[name]) for name in typical}
        rows = replace(rows, values=filled | self._translated(rows))
        groups, classes = tally(self.plan, self.model.study, self.model.record.predictor, rows)
        return groups, classes / (1 + self._in_spells)

    def _description(self, rows: Rows) -> Floats:
        return describe(self.plan, self.model.study, replace(rows, values=self._translated(rows)))

    def _translated(self, rows: Rows) -> dict[str, Floats]:
        """Two files of one study may list a column's levels in different orders."""
        values = dict(rows.values)
        for name, theirs in self.model.study.predictors.items():
            if name in values and theirs.levels and (ours := self.study.variables[name].levels):
                codes = np.array([*map(theirs.levels.index, ours), np.nan])
                values[name] = codes[np.nan_to_num(values[name], nan=-1).astype(np.intp)]
        return values
