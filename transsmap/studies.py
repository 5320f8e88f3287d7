"""Evaluating a network on a pooled table, and simulating one. The code is in `transsmap.research`."""

from transsmap.research.evaluating.evaluation import Evaluation, evaluate
from transsmap.research.simulating.designs import additive, high_dimensional, one_misspecified, real_like
from transsmap.research.simulating.generator import Curve, Network, Population, Scenario, Site
from transsmap.research.simulating.simulation import Simulation, simulate

__all__ = [
    "Curve",
    "Evaluation",
    "Network",
    "Population",
    "Scenario",
    "Simulation",
    "Site",
    "additive",
    "evaluate",
    "high_dimensional",
    "one_misspecified",
    "real_like",
    "simulate",
]
