"""The one way to an output for outsiders: what it holds, and the rule against publishing the same people twice."""
