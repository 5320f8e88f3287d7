"""A release with a formal guarantee. docs/differential-privacy.md gives the argument.

Importing this package does not import OpenDP.
"""

from transsmap_agent.privacy.budget import DEFAULT_BUDGET, DEFAULT_DELTA, Budget, epsilon_of
from transsmap_agent.privacy.outlook import forecast
from transsmap_agent.privacy.release import Prepared, draw, prepare

__all__ = ["DEFAULT_BUDGET", "DEFAULT_DELTA", "Budget", "Prepared", "draw", "epsilon_of", "forecast", "prepare"]
