"""Releases without a proof, blurred or exact, under the rules on cells. Start at `procedure.py`."""

from transsmap_agent.disclosure.procedure import Disclosure, disclose
from transsmap_shared.data.rules import Rules

__all__ = ["Disclosure", "Rules", "disclose"]
