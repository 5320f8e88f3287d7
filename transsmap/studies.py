"""The public names of `transsmap.research`: evaluating a network on a pooled table, and simulating one.

network = additive(sources=3, n0=150).draw(seed=0)
releases = [transsmap.release(site.study, site.table, site.name) for site in network.sources]
model = transsmap.fit(network.target.study, network.target.table, releases)
error = ((model.predict(network.new.table) - network.new.mean) ** 2).mean()
"""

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
