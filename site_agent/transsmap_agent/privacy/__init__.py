"""A release with a formal guarantee. docs/privacy.md gives the proof, and docs/private-release.md the fit.

Importing this package does not import OpenDP.
"""

from transsmap_agent.privacy.budget import DEFAULT_BUDGET, DEFAULT_DELTA, Budget, epsilon_of
from transsmap_agent.privacy.curator import Curator
from transsmap_agent.privacy.noise import Noise
from transsmap_agent.privacy.plan import rows_worth
from transsmap_agent.privacy.ranges import load
from transsmap_agent.privacy.release import draw

__all__ = ["DEFAULT_BUDGET", "DEFAULT_DELTA", "Budget", "Curator", "Noise", "draw", "epsilon_of", "load", "rows_worth"]
