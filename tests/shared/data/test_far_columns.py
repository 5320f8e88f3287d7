"""A column that lies far from the study's figures is flagged, with the usual factor, and an honest one is not."""

from importlib.resources import files

import numpy as np
import polars as pl
import pytest

from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.data.figures import compare, stopping
from transsmap_shared.errors import TranssmapWarning
from transsmap_shared.study import Study
from transsmap_shared.table import Table

STUDY = Study.from_dict(
    {
        "name": "s",
        "outcome": {"column": "died", "family": "cox", "time": "days", "times": [100, 400], "risks": [0.18, 0.55]},
        "linear": {
            "creatinine": {"transform": "log", "mean": 0.1, "sd": 0.5},
            "weight": {"mean": 75, "sd": 15},
            "temp": {"mean": 37, "sd": 1},
            "cost": {"mean": 5000, "sd": 7000},
            "smoker": {"mean": 0.5},
            "sex": {"levels": ["M", "F"], "shares": [4, 1]},
        },
    }
)


def rows(n=300, seed=0):
    random = np.random.default_rng(seed)
    event, end = random.exponential(500, n), random.uniform(100, 900, n)
    return {
        "died": event < end,
        "days": np.minimum(event, end),
        "creatinine": random.lognormal(0.2, 0.5, n),
        "weight": random.normal(78, 14, n),
        "temp": random.normal(37.2, 0.8, n),
        "cost": random.lognormal(8, 1, n),
        "smoker": random.integers(0, 2, n),
        "sex": random.choice(["M", "F"], n, p=[0.75, 0.25]),
    }


def doubts(table):
    data = load_dataset(STUDY, table)
    return [each for each in compare(STUDY, data.map) if each.doubt]


def test_honest_sites_of_twelve_are_seldom_flagged_and_never_stopped():
    found = [doubts(rows(12, seed)) for seed in range(60)]
    assert sum(map(bool, found)) <= 3
    assert not any(each.stops for site in found for each in site)


@pytest.mark.parametrize(
    ("column", "change", "sql", "stops"),
    [
        ("creatinine", lambda x: x * 88.4, "creatinine / 88.4", True),
        ("weight", lambda x: x * 2.2046, "weight / 2.2046", True),
        ("weight", lambda x: x * 1000, "weight / 1000", True),
        ("temp", lambda x: x * 1.8 + 32, "(temp - 32) / 1.8", True),
        ("cost", lambda x: x / 1000, "cost * 1000", False),
        ("days", lambda x: x / 30.44, "days * 30.4375", False),
        ("days", lambda x: x / 365.25, "days * 365.25", False),
    ],
)
def test_another_unit_gets_its_factor_and_the_advice_clears_it(column, change, sql, stops):
    cells = rows() | {column: change(rows()[column])}
    (found,) = doubts(cells)
    assert f'derive.{column} = "{sql}"' in found.message() and found.stops == stops
    assert not doubts(Table(cells, derive={column: sql}))


def test_other_codes_and_swapped_levels_are_flagged():
    cells = rows() | {"smoker": rows()["smoker"] + 1}
    assert [(each.column, each.stops) for each in doubts(Table(cells, levels={"sex": {"M": "F", "F": "M"}}))] == [
        ("smoker", True),
        ("sex", False),
    ]


@pytest.mark.parametrize(("mean", "stops"), [(75 + 29.9, False), (75 + 30.1, True), (75 - 30.1, True)])
def test_two_standard_deviations_stop_a_release_until_confirmed(mean, stops):
    cells = rows()
    data = load_dataset(STUDY, cells | {"weight": cells["weight"] - cells["weight"].mean() + mean})
    assert [each.column for each in stopping(STUDY, data.map)] == ["weight"] * stops
    assert not stopping(STUDY, data.map, confirmed=["weight"])


def test_no_ward_is_told_to_convert_an_honest_column_though_one_has_hardly_any_coma():
    sample = files("transsmap") / "samples" / "wards"
    study, wards = Study.load(sample / "study.toml"), pl.read_csv(sample / "rows.csv", infer_schema_length=None)
    found = [each for ward in wards.partition_by("site") for each in compare(study, load_dataset(study, ward).map)]
    assert any(each.column == "coma_score" and each.doubt and not each.stops for each in found)
    assert [each.message() for each in found if "derive" in each.message()] == []


def test_a_column_that_impute_has_no_value_for_is_not_compared():
    study = Study.from_dict(STUDY.model_dump(exclude_defaults=True) | {"impute": True})
    with pytest.warns(TranssmapWarning, match="No usable row has a value for 'temp'"):
        data = load_dataset(study, rows() | {"temp": [None] * 300})
    assert {each.column for each in compare(data.study, data.map)} == STUDY.variables.keys() - {"temp"}
