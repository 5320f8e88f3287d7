"""What no single cell shows: rows left out that are of one outcome, and a group of rows in another unit."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from support.tables import read
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.errors import TableError
from transsmap_shared.study import Study
from transsmap_shared.table.sheet import CHUNK_ROWS


def study(family="binomial", x=None, **keys):
    outcome = {"column": "y", "family": family}
    return Study.from_dict({"name": "s", "outcome": outcome, "linear": {"x": x or {}}} | keys)


def with_gaps(n, rate, of_events, of_others, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(n) < rate
    return {"y": y.astype(int), "x": np.where(random.random(n) < np.where(y, of_events, of_others), np.nan, y + 0.5)}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("n", "rate", "of_events", "of_others"),
    [(200, 0.4, 0.5, 0), (200, 0.4, 0.02, 0.6), (400, 0.5, 1, 0.3), (20_000, 0.02, 0.03, 0.4)],
)
def test_gaps_that_go_with_the_outcome_stop_the_reading_unless_they_are_filled(family, n, rate, of_events, of_others):
    rows = with_gaps(n, rate, of_events, of_others)
    with pytest.raises(TableError, match=r"where 'y' is .* lacks? 'x' .* impute = true"):
        read(rows, study(family))
    assert len(read(rows, study(family, impute=True))) == len(read(rows, study(family), lenient=True)) == n


@pytest.mark.parametrize(("n", "rate", "gaps"), [(12, 0.5, 0.3), (30, 0.1, 0.3), (300, 0.02, 0.5), (5000, 0.01, 0.3)])
def test_gaps_at_random_pass_however_rare_the_event(n, rate, gaps):
    for seed in range(100):
        assert len(read(with_gaps(n, rate, gaps, gaps, seed), study())) == n


def test_one_person_s_visits_go_missing_together():
    who = np.arange(400) // 40
    rows = {"who": who, "y": who % 2, "x": np.where(who == 1, np.nan, 1)}
    assert len(read(rows, study(id="who"))) == 400
    with pytest.raises(TableError, match="20% of the rows where"):
        read(rows, study())


def test_a_cluster_counts_over_all_its_parts():
    frame = pd.DataFrame({"y": np.arange(200) // 100, "x": [1.5] * 100 + [np.nan] * 100})
    with pytest.raises(TableError, match="every row where 'y' is \"1\" lacks 'x'"):
        load_dataset(study(), dd.from_pandas(frame, npartitions=4))


def test_a_small_site_may_have_no_event_and_some_unknown_outcomes():
    assert len(read({"y": [0] * 15 + [None] * 5, "x": [1] * 20}, study())) == 20
    with pytest.raises(TableError, match="one outcome only"):
        read({"y": [0] * 15 + [None] * 15, "x": [1] * 30}, study())


@pytest.mark.parametrize(
    ("n", "odd", "spread", "factor"),
    [
        (30, 4, 0.3, 88.4),
        (200, 70, 0.3, 88.4),
        (200, 8, 0.3, 1 / 88.4),
        (200, 5, 0.06, 0.01),
        (200, 9, 0.13, 10),
        (CHUNK_ROWS + 9000, 8, 0.3, 88.4),
    ],
)
def test_a_group_in_another_unit_is_named_until_a_range_confirms_it(n, odd, spread, factor):
    x = np.random.default_rng(0).lognormal(0, spread, n)
    x[-odd:] *= factor
    rows = {"x": x, "y": np.ones(n)}
    with pytest.raises(TableError, match=rf"'x' seems to mix two units.* rows {n - odd + 2}, {n - odd + 3}, "):
        read(rows, study("gaussian"))
    assert len(read(rows, study("gaussian", x={"range": [0, 1000]}))) == n


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.lognormal(0, 2, n),
        lambda random, n: random.pareto(0.8, n) + 1,
        lambda random, n: random.exponential(size=n),
        lambda random, n: np.append(random.normal(18, 2, n - 3), [0.9, 1.1, 1.4]),  # three who failed a test
        lambda random, n: np.append(random.lognormal(0, 0.3, n - 3), [7, 9, 11]),  # three people on dialysis
        lambda random, n: np.where(random.random(n) < 0.2, random.lognormal(9, 1, n), random.lognormal(5, 1, n)),
    ],
)
def test_long_tails_and_honest_groups_pass(draw):
    random = np.random.default_rng(0)
    for n in [*random.integers(20, 150, 100), 5000]:
        assert len(read({"x": draw(random, n), "y": np.ones(n)}, study("gaussian"))) == n
