"""Missing codes that nobody declared stop the reading, and honest tails do not."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from support.tables import read
from transsmap_shared.errors import TableError
from transsmap_shared.study import Study
from transsmap_shared.table import Table, read_to_predict
from transsmap_shared.table.checks.missing_codes import CodeFinder
from transsmap_shared.table.sheet import CHUNK_ROWS

COLUMNS = {
    "weight": lambda random, n: random.normal(78, 15, n).round(1),
    "age": lambda random, n: random.integers(20, 86, n),
    "crp": lambda random, n: random.lognormal(1, 0.7, n).round(1),
    "stay": lambda random, n: 1 + random.negative_binomial(1, 0.2, n),
    "flag": lambda random, n: random.integers(0, 2, n),
    "scale": lambda random, n: random.integers(1, 6, n),
    "change": lambda random, n: random.normal(0, 5, n).round(),
}
HONEST = {
    "overdispersed": lambda random, n: random.negative_binomial(0.3, 0.15, n),
    "mostly zero": lambda random, n: random.poisson(7, n) * (random.random(n) < 0.2),
    "costs": lambda random, n: random.lognormal(3, 1.2, n).round(),
    "saturation": lambda random, n: 100 - random.poisson(3, n),
    "percentile": lambda random, n: np.minimum(random.integers(50, 120, n), 99),
    "digits": lambda random, n: random.integers(0, 10, n),
    "dips below zero": lambda random, n: random.normal(20, 10, n).round(),
    "contrast": lambda random, n: random.choice([-1, 1], n),
    "agreement": lambda random, n: random.choice([-2, -1, 1, 2], n),
    "visit months": lambda random, n: np.append([3, 6], random.choice([0, 1, 2, 3, 6, 9], n - 2)),
    "visit weeks": lambda random, n: random.choice([0, 4, 12, 26, 52, 77], n),
    "prices": lambda random, n: random.choice([4.99, 9.99, 14.99, 19.99, 24.99, 99.99], n, p=[0.15] * 5 + [0.25]),
    "doubling doses": lambda random, n: random.choice([1, 2, 4, 8], n),
}


def study(keys=None, **x):
    return Study.from_dict({"name": "s", "outcome": {"column": "y"}, "linear": {"x": x}} | (keys or {}))


def table(kind, *added, n=100):
    x = np.concatenate([COLUMNS[kind](np.random.default_rng(0), n), added])
    return {"x": x, "y": np.arange(len(x)) / 7}


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        *(("weight", code) for code in (999, 999.9, 888, 777, 9999, 998, 99999999, -1, -9, -99)),
        *(("crp", code) for code in (99, 99.9, 88, -1)),
        *(("age", -1), ("stay", -1), ("stay", -8), ("flag", 9), ("flag", -9), ("scale", 9), ("change", -99)),
    ],
)
def test_a_code_that_occurs_twice_stops_the_reading(kind, code):
    with pytest.raises(TableError, match=rf"""'x' has {code}, .* 'range' .* missing = \["{code}"\]"""):
        read(table(kind, code, code), study())
    assert len(read(table(kind, code), study())) == 101


@pytest.mark.parametrize("derive", [{}, {"x": "x * 1"}])
@pytest.mark.parametrize("text", [">9", "9+"])
def test_the_number_that_a_site_gives_a_limit_is_no_code(text, derive):
    def last(*added, **x):
        cells = [*map(str, table("scale")["x"]), *added]
        rows = {"x": cells, "y": np.arange(len(cells)) / 7}
        return read(Table(rows, numbers={"x": {text: 9, "not done": 999}}, derive=derive), study(**x)).values["x"][-3:]

    assert last(*[text] * 12).tolist() == [9, 9, 9]
    np.testing.assert_equal(last(text, "9", "not done", missing=["9", "999"]), [9, np.nan, np.nan])
    with pytest.raises(TableError, match="'x' has 999, "):
        last(*[text, "not done"] * 12)


@pytest.mark.parametrize(
    ("kind", "added", "named"),
    [
        ("weight", [888, 888, 999, 999, -1, -1], "-1 and 888 and 999"),
        ("weight", [999] * 5 + [7250], "999"),
        ("weight", [999] * 900, "999"),
        ("scale", [8, 9] * 5, "8 and 9"),
        ("age", [99] * 12, "99"),
    ],
)
def test_codes_are_found_among_other_codes_and_slips(kind, added, named):
    with pytest.raises(TableError, match=f"'x' has {named}, "):
        read(table(kind, *added), study())


def test_a_range_confirms_a_value_and_only_training_rows_are_judged():
    rows = table("weight", 999, 999)
    assert read(rows, study(range=[0, 1000])).values["x"][-1] == 999
    assert read(rows, study(), lenient=True).values["x"][-1] == 999
    assert next(read_to_predict(rows, study())).rows.values["x"][-1] == 999


@pytest.mark.parametrize("order", [np.asarray, np.sort, lambda x: np.sort(x)[::-1]])
@pytest.mark.parametrize(("kind", "code"), [("weight", 999), ("flag", 9), ("age", -1)])
def test_a_code_is_found_across_chunks(kind, code, order):
    x = order(table(kind, n=CHUNK_ROWS + 9000)["x"]).copy()
    read({"x": x, "y": x}, study())
    x[[5000, -5]] = code
    with pytest.raises(TableError, match=f"'x' has {code}, "):
        read({"x": x, "y": np.ones(len(x))}, study())


def test_a_later_chunk_can_show_that_a_value_is_real():
    x = np.concatenate([[99, 99], table("crp", n=CHUNK_ROWS)["x"].clip(max=30), np.arange(30, 200)])
    assert len(read({"x": x, "y": x}, study())) == len(x)


def test_one_persons_value_at_each_visit_is_no_tie():
    weights = np.repeat([*range(50, 76), 99], 8)
    rows = {"x": weights, "y": weights, "who": weights}
    read(rows, study({"id": "who"}))
    with pytest.raises(TableError, match="has 999"):
        read(rows | {"x": np.where(weights == 99, 999, weights)}, study({"id": "who"}))


def test_a_value_labelled_as_missing_is_a_code_whatever_its_shape(tmp_path):
    labels = {"x": {0: "Not measured", 70: "Usual"}}
    pyreadstat.write_sav(pd.DataFrame(table("weight", 0, 70)), tmp_path / "a.sav", variable_value_labels=labels)
    with pytest.raises(TableError, match="'x' has 0, "):
        read(tmp_path / "a.sav", study())


@pytest.mark.parametrize("kind", [*HONEST, *COLUMNS])
def test_honest_columns_pass(kind):
    random = np.random.default_rng(1)
    for n in [*random.integers(20, 150, 300), 1000, 20_000]:
        finder = CodeFinder()
        finder.add((HONEST | COLUMNS)[kind](random, n).astype(float), np.arange(n))
        assert finder.found() == []
