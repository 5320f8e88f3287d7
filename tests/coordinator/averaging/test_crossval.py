"""The folds within a part of the target's rows."""

import numpy as np
import pytest

from support.simulated import rows, study
from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.target import Target
from transsmap_shared.data.dataset import load_dataset


@pytest.mark.parametrize(("folds", "reused"), [(2, False), (5, True), (10, False)])
@pytest.mark.parametrize("out", [0, 3, 4])
def test_a_part_gets_the_fits_that_its_own_rows_give(folds, reused, out):
    whole = Target.of(load_dataset(study(), rows()), "refit", folds, 0).folded
    kept = whole.table.block % 5 != out
    part, afresh = whole.take(kept, folds), Folded.of(whole.table.take(kept), folds, whole.learner)
    assert bool(part.grams) == reused
    np.testing.assert_allclose(part.design.gram(), afresh.design.gram(), atol=1e-10)
    np.testing.assert_allclose(part.own_thetas, afresh.own_thetas, atol=1e-10)
