import runpy
from pathlib import Path

import numpy as np
import pytest

leakage = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "leakage.py"))


def test_differencing_recovers_the_row_that_the_agent_refuses_to_reveal(tmp_path):
    people = leakage["People"].draw(np.random.default_rng(1), 560, 6)
    people.e[500] = 2.5
    changes, refused = leakage["difference_once"](tmp_path, people)
    x, unguarded = people.x[500], next(iter(changes.values()))
    assert refused
    # The attacker uses the population's covariance, not the sample's, so the estimate is rough.
    assert 500 * x @ unguarded / (x @ x) == pytest.approx(2.5, rel=0.3)
