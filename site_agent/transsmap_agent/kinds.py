"""The three kinds of release, and the one choice between them that the API, the agent and `check` all use."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

from transsmap_agent import privacy
from transsmap_agent.disclosure import Disclosure, disclose
from transsmap_agent.disclosure.people import require_size
from transsmap_agent.privacy import DEFAULT_BUDGET, Budget
from transsmap_shared.data.dataset import Dataset, load_dataset
from transsmap_shared.data.rules import DEFAULT_RULES, Rules
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike
from transsmap_shared.threads import WIDE, one_blas_thread

Kind = Literal["private", "blurred", "exact", "validation"]


@dataclass(frozen=True)
class Prepared:
    """Rows that have passed every check for a release. No noise is drawn yet, so all of this stays with the owner."""

    data: Dataset
    budget: Budget
    found: Disclosure | None
    """What the rules on cells let out, unless the release is private."""

    @property
    def kind(self) -> Kind:
        return "private" if self.found is None else "exact" if self.found.exact else "blurred"

    @property
    def worth(self) -> float:
        """About how many people would give an exact release of the same precision."""
        return self.found.worth if self.found else privacy.rows_worth(self.data.study, self.data.people, self.budget)

    def release(self, site: str, secret: bytes = b"") -> Release:
        """Draw the noise. It is fresh on every call, unless a simulation keys it with a `secret`."""
        if self.found:
            return self.found.release(site, secret)
        return privacy.draw(self.data, self.budget, site, secret or None)


@dataclass(frozen=True)
class Protection:
    """What an owner asks of a release. With the defaults, it is private if the study has figures, and else blurred.

    Parameters
    ----------
    exact
        Whether it is to have no noise.
    budget
        The owner's own ε and δ. With one, a release is private or refused.
    rules
        The owner's thresholds.

    Examples
    --------
    >>> protection = Protection()
    >>> protection.prepare(protection.load(study, "rows.csv")).release("Leeds").kind
    'private'
    """

    exact: bool = False
    budget: Budget | None = None
    rules: Rules = DEFAULT_RULES

    def kind(self, study: Study) -> Kind:
        proven = self.budget or not (study.lacks_figures or study.penalty)
        return "exact" if self.exact else "private" if proven else "blurred"

    @property
    def rho(self) -> float:
        """The most that a release can cost. One without a proof is charged as a private one."""
        return (self.budget or DEFAULT_BUDGET).rho

    def question(self, study: Study) -> object:
        """What a stored release must share with a new one, besides rows and terms. States hold digests of this."""
        ranges = {name: variable.range for name, variable in study.variables.items()}
        budget, shared = self.budget, study.baseline == "shared" and self.kind(study) == "private"
        asked = [budget.epsilon, budget.delta, ranges] if budget else self.rules.model_dump(exclude_defaults=True)
        return [asked, "shared"] if shared else asked

    def load(self, study: Study, table: TableLike) -> Dataset:
        if self.kind(study) == "private":
            return privacy.load(study, table, self.budget or DEFAULT_BUDGET)
        return load_dataset(study, table)

    def prepare(self, data: Dataset) -> Prepared:
        """Make every check, or raise DisclosureError. An error here costs no budget."""
        require_size(data, self.rules, proven=(proven := self.kind(data.study) == "private"))
        with one_blas_thread() if len(data.study.coefficients) < WIDE else nullcontext():
            found = None if proven else disclose(data, self.rules, exact=self.exact)
        return Prepared(data, self.budget or DEFAULT_BUDGET, found)


def way_to_the_proof(study: Study) -> str:
    """One line for the owner of a study whose release would be blurred."""
    if study.penalty:
        return "For a proof, remove 'penalty' from the study, and give it figures with `transsmap init --complete`."
    return "For a proof, give the study figures: transsmap init DATA --complete study.toml --out study.toml"
