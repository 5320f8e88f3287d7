"""A quick, seeded version of the benchmark on a model's intervals."""

import runpy
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
coverage = runpy.run_path(str(BENCHMARKS / "coverage.py"))


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_intervals_cover_a_patients_risk_and_the_coefficients(family):
    found = coverage["coverage"](family, 150, None, trials=30)
    assert 0.82 < found.risk < 0.98 and 0.8 < found.coefficients < 0.98
