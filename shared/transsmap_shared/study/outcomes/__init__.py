"""The kinds of outcome, one file each."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from transsmap_shared.study.outcomes.binomial import Binomial
from transsmap_shared.study.outcomes.cox import Cox
from transsmap_shared.study.outcomes.gaussian import Gaussian
from transsmap_shared.study.outcomes.glm import Glm
from transsmap_shared.study.outcomes.outcome import COMPETING, Outcome
from transsmap_shared.study.outcomes.poisson import Poisson
from transsmap_shared.study.outcomes.risk_sets import RiskSets

__all__ = ["COMPETING", "FAMILIES", "SQUARED_ERROR", "AnyOutcome", "Cox", "Glm", "Outcome", "RiskSets"]

FAMILIES: dict[str, type[Outcome]] = {"gaussian": Gaussian, "binomial": Binomial, "poisson": Poisson, "cox": Cox}
SQUARED_ERROR = Gaussian(column="y")


def _of_its_family(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    kind = FAMILIES.get(str(given.get("family", SQUARED_ERROR.family)))
    if kind is None:
        raise ValueError(f"'family' is one of {', '.join(FAMILIES)}.")
    for family, other in FAMILIES.items():
        for key in other.own_keys - kind.own_keys:
            if given.get(key) is not None:
                raise ValueError(f"'{key}' is for family = \"{family}\". Remove it or set the family.")
    return kind.model_validate(given)


AnyOutcome = Annotated[Outcome, BeforeValidator(_of_its_family), SerializeAsAny()]
