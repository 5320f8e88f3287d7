"""Under `auto`, no one row decides a model: wild values and rare levels."""

import warnings

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import BETA, LINEAR, SAMPLES, rows, study, with_cell
from transsmap_agent.release import new_release
from transsmap_coordinator.averaging import wild
from transsmap_shared.data import dataset


def fitted(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = transsmap.fit(*arguments, **options)
    return model, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("family", "column", "value"),
    [
        ("gaussian", "y", 999.0),
        ("gaussian", "y", -25.0),
        ("poisson", "y", 999.0),
        *((family, "x1", 99.0) for family in ("gaussian", "binomial", "poisson", "cox")),
        ("binomial", "z", 99.0),
    ],
)
def test_a_wild_value_costs_little_and_is_named(family, column, value):
    the_study, table = study(family), rows(100, family=family)
    borrowed = [new_release(the_study, "true", BETA)]
    model, said = fitted(the_study, with_cell(table, column, 99, value), borrowed)
    assert f"Row 101 has a wild value: its {column!r}" in said
    assert model.coefficients == pytest.approx(transsmap.fit(the_study, table, borrowed).coefficients, abs=0.15)
    assert model.rows == 100 and not model.left_out


def with_dialysis(seed):
    """One patient's creatinine is ten times the others', and their outcome follows it."""
    table = rows(60, seed)
    return with_cell(with_cell(table, "x1", 0, 25.0), "y", 0, table["y"][0] + 25 - table["x1"][0])


def test_a_range_confirms_a_lone_value():
    model, said = fitted(study(linear=LINEAR | {"x1": {"range": [-10, 30]}}), with_dialysis(0))
    assert not said and model.predict(with_dialysis(0)[:1]) == pytest.approx(with_dialysis(0)["y"][0], abs=1)


def test_neither_a_typo_nor_an_honest_extreme_costs_a_tenth():
    new, losses = rows(500, 999), np.zeros(4)
    for seed in range(12):
        table = rows(60, seed)
        for at, each in enumerate([table, with_dialysis(seed), *(with_cell(table, c, 0, 99.0) for c in ("x1", "y"))]):
            losses[at] += np.mean((fitted(study(), each)[0].predict(new) - new["y"].to_numpy()) ** 2)
    assert losses.max() < 1.1 * losses[0]


@pytest.mark.parametrize("factor", [10, 0.1])
def test_a_slipped_decimal_in_a_log_outcome_is_found(factor):
    table = pl.read_csv(SAMPLES / "houses/rows.csv").filter(site="College_Creek")[:100].cast({"sale_price": float})
    slipped = with_cell(table, "sale_price", 5, table["sale_price"][5] * factor)
    assert "Row 7 has a wild value: its 'sale_price'" in fitted(SAMPLES / "houses/study.toml", slipped)[1]


@pytest.mark.parametrize("column", ["y", "x1"])
@pytest.mark.parametrize(("value", "named"), [(999, True), (1001, False)])
def test_a_long_tail_excuses_a_large_value_but_not_a_missing_code(column, value, named):
    skewed = np.random.default_rng(0).permutation(np.floor(150 / np.arange(1, 101) ** 0.9))
    table = rows(100, family="poisson").with_columns(pl.Series(column, skewed))
    said = fitted(study("poisson"), with_cell(table, column, 99, value))[1]
    assert (f"Row 101 has a wild value: its {column!r}" in said) == named


def test_a_wild_value_is_found_in_any_chunk_of_a_large_table(monkeypatch):
    monkeypatch.setattr(dataset, "_CACHE_ROWS", 300)
    monkeypatch.setattr(wild, "SAMPLE_ROWS", 500)
    said = fitted(study(), with_cell(with_cell(rows(1000), "y", 700, 999.0), "x2", 350, -99.0))[1]
    assert "Row 702 has a wild value: its 'y'" in said and "Row 352 has a wild value: its 'x2'" in said


@pytest.mark.parametrize(("family", "spread"), [("gaussian", 1), ("gaussian", 2), ("poisson", 1.2)])
def test_the_mean_of_an_honestly_skewed_outcome_does_not_sink(family, spread):
    predicted = observed = 0
    for seed in range(60):
        rng, table = np.random.default_rng(seed), rows(100, seed)
        y = np.exp(1 + 0.3 * table["x1"].to_numpy() + spread * rng.normal(size=100))
        table = table.with_columns(y=rng.poisson(y) if family == "poisson" else y)
        predicted += transsmap.fit(study(family), table).predict(table).mean()
        observed += table["y"].mean()
    assert predicted / observed == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("rare", ["a", "c"], ids=["the reference", "another level"])
def test_a_level_of_few_people_keeps_most_of_a_strong_effect(rare):
    others = "abc".replace(rare, "")
    table = rows(108, ward=rare * 8 + others[0] * 60 + others[1] * 40)
    raised = table.with_columns(y=pl.col("y") + 3 * (pl.col("ward") == rare))
    before, after = (transsmap.fit(study(), each).predict(table[:8]).mean() for each in (table, raised))
    assert 2 < after - before < 3


def test_a_flag_of_one_person_stays_near_the_sources_coefficient():
    the_study = study(linear=LINEAR | {"flag": {}})
    errors = dict.fromkeys([*BETA, "flag"], 0.1)
    borrowed = [new_release(the_study, f"s{m}", BETA | {"flag": 0.5}, errors=errors) for m in range(3)]
    table = rows().with_columns(flag=(pl.int_range(150) == 0).cast(float))
    found = [
        transsmap.fit(the_study, with_cell(table, "y", 0, table["y"][0] + shift), borrowed).coefficients["flag"]
        for shift in (-1, 1)
    ]
    assert found == pytest.approx([0.5, 0.5], abs=0.3)


def wide(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 12))
    return pl.DataFrame(x, schema=[f"x{j}" for j in range(12)]).with_columns(
        y=x[:, :3].sum(axis=1) + rng.normal(size=n)
    )
