"""The folds within a part of the target's rows."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import transsmap
from support.simulated import rows, study
from transsmap_coordinator.averaging import average, priors
from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.target import Target
from transsmap_shared.data.dataset import load_dataset


@pytest.mark.parametrize(("folds", "reused"), [(2, False), (5, True), (10, False)])
@pytest.mark.parametrize("out", [0, 3, 4])
def test_a_part_gets_the_fits_that_its_own_rows_give(folds, reused, out):
    whole = Target.of(load_dataset(study(), rows()), "refit", folds, 0).folded
    kept = whole.table.block % 5 != out
    part, afresh = whole.take(kept, folds), Folded.of(whole.table.take(kept), folds, whole.learner)
    assert bool(part.parent) == reused
    np.testing.assert_allclose(part.design.gram(), afresh.design.gram(), atol=1e-10)
    np.testing.assert_allclose(part.own_thetas, afresh.own_thetas, atol=1e-10)
    ours, theirs = (each.candidates(each.own_thetas, np.ones((1, 1))) for each in (part, afresh))
    np.testing.assert_allclose(ours.held_out, theirs.held_out, atol=1e-10)


def wide_rows(family, beta, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(900, len(beta)))
    y = x @ beta + rng.normal(size=len(x)) if family == "gaussian" else rng.binomial(1, expit(x @ beta))
    return pl.DataFrame(x, schema=[f"x{j}" for j in range(len(beta))]).with_columns(y=y)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("alike", [True, False])
def test_outer_folds_that_keep_the_priors_of_a_wide_fit_give_the_verdict_of_those_that_choose_again(
    monkeypatch, family, alike
):
    ours, other = np.random.default_rng(0).normal(size=(2, 40)) / 5
    wide, table = study(family, {f"x{j}": {} for j in range(40)}, {}), wide_rows(family, ours, 1)
    theirs = [wide_rows(family, ours if alike else other, seed) for seed in (2, 3)]
    sources = [transsmap.release(wide, each, f"s{m}", exact=True) for m, each in enumerate(theirs)]
    thorough = transsmap.fit(wide, table, sources).evidence.verdict

    model = transsmap.fit(wide, table, sources)
    monkeypatch.setattr(average, "_MANY", 40)
    monkeypatch.delattr(priors.Pilot, "of")
    quick = model.evidence.verdict
    assert quick.word == thorough.word
    assert (quick.word == "helped") == alike
    assert (quick.with_sources, quick.alone) == pytest.approx((thorough.with_sources, thorough.alone), rel=0.003)
