import numpy as np
import polars as pl
import pytest

from support import simulated
from support.simulated import LINEAR, rows, study, with_cell
from transsmap import ConfigError, DisclosureError
from transsmap_agent.disclosure import Rules, disclose
from transsmap_shared.data import dataset
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.settings import check_settings


@pytest.fixture(autouse=True, params=[1 << 15, 47], ids=["one chunk", "many chunks"])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(dataset, "_CACHE_ROWS", request.param)


def shown(table, the_study=None, **options):
    return disclose(load_dataset(the_study or study(), table), **options)


def withheld(table, the_study=None, **options):
    found = shown(table, the_study, **options)
    released = found.release("A", b"secret").coefficients
    assert {name for name, value in released.items() if value is None} == set(found.withheld)
    return set(found.withheld)


def wards(a, b, c, **options):
    return rows(a + b + c, ward="a" * a + "b" * b + "c" * c, **options)


def test_fifty_rows_are_enough_and_49_are_not():
    assert not withheld(rows(50), study(linear={"x1": {}}))
    with pytest.raises(DisclosureError, match="at least 50 rows, and 49"):
        shown(rows(49))


def test_a_model_may_use_a_third_of_the_rows():
    assert shown(rows(100), study(smooth={"z": {"df": 28}})).unblurred
    with pytest.raises(DisclosureError, match=r"34\.0 degrees of freedom"):
        shown(rows(100), study(smooth={"z": {"df": 29}}))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((50, 50, 11), set()),
        ((50, 50, 10), {"ward[c]"}),
        ((50, 50, 0), {"ward[c]"}),
        ((10, 50, 50), {"ward[b]", "ward[c]"}),
        ((0, 50, 50), {"ward[b]", "ward[c]"}),
    ],
)
def test_a_small_level_is_withheld_and_a_small_reference_takes_the_whole_factor(counts, expected):
    assert withheld(wards(*counts)) == expected


def test_a_small_level_keeps_its_dummy_in_the_fit():
    table = wards(50, 50, 1)
    assert shown(table, exact=True).unblurred["ward[b]"] == pytest.approx(simulated.least_squares(table)[2])


@pytest.mark.parametrize("varied", [True, False], ids=["many values", "two values"])
@pytest.mark.parametrize("place", [0, 70, 139])
@pytest.mark.parametrize(("off", "expected"), [(11, set()), (10, {"x2"})])
def test_a_number_that_is_a_rare_category_in_disguise_is_withheld(varied, place, off, expected):
    x2 = np.full(150, 7.0)
    x2[place : place + off] = 8 + varied * np.linspace(0, 0.2, off)
    assert withheld(rows().with_columns(x2=x2)) == expected


def test_an_outcome_that_hardly_varies_is_refused():
    with pytest.raises(DisclosureError, match="commonest value of the outcome 'y'"):
        shown(rows().with_columns(y=np.r_[np.arange(1.0, 11), np.zeros(140)]))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("smooth", [{"z": {}}, {"z": {"df": 3}}])
@pytest.mark.parametrize(
    ("x2", "expected"),
    [(2 * pl.col("x1") + 1, {"x1", "x2"}), (pl.col("z") * 3, {"x2"}), (pl.lit(4.0), {"x2"})],
    ids=["another column", "a smooth column", "the intercept"],
)
def test_each_aliased_coefficient_is_withheld(family, smooth, x2, expected):
    assert withheld(rows(family=family).with_columns(x2=x2), study(family, smooth=smooth)) == expected


def test_an_absent_column_is_null_like_a_small_one():
    assert withheld(rows().drop("x2"), study().without(["x2"])) == {"x2"}


def test_nothing_left_to_release_is_refused():
    with pytest.raises(DisclosureError, match="nothing to release"):
        shown(wards(5, 50, 50), study(linear={"ward": LINEAR["ward"]}))


def influence(table):
    """Partial leverage and Cook's distance, straight from their definitions."""
    design, y = simulated.plain_design(table), table["y"].to_numpy()
    x = design[:, :4] - design[:, 4:] @ np.linalg.lstsq(design[:, 4:], design[:, :4])[0]
    leverage, hat = np.diag(x @ np.linalg.pinv(x)), design @ np.linalg.pinv(design)
    e = y - hat @ y
    return leverage, leverage * e**2 / (np.maximum(1 - np.diag(hat), 1e-12) ** 2 * 4 * (e @ e) / (len(y) - 8))


@pytest.mark.parametrize(("x1", "y"), [(8, 8), (11.5, 11.5), (13.5, 13.5), (5, 2), (5, -1), (5, -5), (1e12, 0)])
def test_an_exact_release_drops_a_row_exactly_when_its_leverage_or_cooks_distance_is_too_high(x1, y):
    table = with_cell(with_cell(rows(), "x1", 40, x1), "y", 40, y)
    leverage, cook = influence(table)
    extreme = leverage[40] > 0.5 or cook[40] > 1
    found = shown(table, exact=True)
    assert len(found.dropped) == extreme
    expected = simulated.least_squares(pl.concat([table[:40], table[41:]]) if extreme else table)
    fitted = dict(zip(simulated.BETA, expected, strict=False))
    assert found.unblurred == pytest.approx({name: fitted[name] for name in fitted.keys() - found.withheld.keys()})
    assert found.withheld.keys() <= {"x1"} and found.unblurred.items() <= found.release("A").coefficients.items()


def test_cells_are_counted_again_after_a_drop():
    assert withheld(with_cell(wards(50, 50, 11), "x1", 110, 500), exact=True) == {"ward[c]"}


def test_no_more_than_a_tenth_is_dropped():
    table = with_cell(rows(60), "x1", range(7), 10.0 ** np.arange(2, 9))
    with pytest.raises(DisclosureError, match="More than 10%"):
        shown(table, exact=True)
    assert not shown(table).dropped


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
@pytest.mark.parametrize("value", [30, 1e12])
def test_one_absurd_predictor_costs_a_blurred_release_neither_its_row_nor_its_coefficient(family, value):
    table = rows(200, family=family)
    found = shown(with_cell(table, "x2", 40, value), study(family))
    assert not found.dropped and found.unblurred == pytest.approx(shown(table, study(family)).unblurred, abs=0.15)


def test_unlogged_lognormal_predictors_keep_their_coefficients():
    random = np.random.default_rng(0)
    for seed in range(8):
        assert not withheld(rows(200, seed).with_columns(x1=random.lognormal(size=200), x2=random.lognormal(size=200)))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize(("differ", "expected"), [(2, {"a", "b"}), (5, {"a", "b"}), (25, set())])
def test_twins_that_differ_in_a_few_people_are_withheld(family, differ, expected):
    a = np.arange(300) % 2
    table = rows(300, family=family).with_columns(a=a, b=a * (np.arange(300) >= 2 * differ))
    assert withheld(table, study(family, LINEAR | {"a": {}, "b": {}})) == expected


@pytest.mark.parametrize(("inside", "expected"), [(10, {"x2[0 to 0.1]"}), (11, set())])
def test_a_stretch_of_a_curve_is_a_cell(inside, expected):
    x2 = np.r_[np.linspace(0.01, 0.09, inside), np.linspace(-2, -0.1, 100), np.linspace(0.2, 2, 100 - inside)]
    assert withheld(rows(200).with_columns(x2=x2), study(linear={"x1": {}, "x2": {"knots": [0, 0.1]}})) == expected


def test_an_imputed_column_counts_only_those_who_have_a_value():
    table = with_cell(with_cell(wards(50, 50, 50), "x2", range(10, 150), None), "ward", range(105, 150), None)
    assert withheld(table, study(impute=True)) == {"x2", "ward[c]"}
    assert not withheld(with_cell(rows(), "x2", range(0, 150, 3), None), study(impute=True))


def test_local_terms_are_adjusted_for_and_never_leave():
    found = shown(rows(), study(linear={"x1": {}}, local={"x2": {}, "ward": LINEAR["ward"]}), exact=True)
    assert found.release("A").coefficients.keys() == found.errors.keys() == {"x1"}
    assert found.unblurred["x1"] == pytest.approx(simulated.least_squares(rows())[0])


@pytest.mark.parametrize(("family", "values"), [("gaussian", (0, 1)), ("gaussian", (-3.5, 2)), ("poisson", (0, 1))])
def test_any_outcome_with_two_values_gets_the_rules_on_events(family, values):
    table = with_cell(wards(60, 60, 12, family="binomial"), "y", range(120, 132), 1.0)
    table = table.with_columns(y=np.take(values, table["y"].cast(int)))
    assert withheld(table, study(family)) == {"ward[c]"}


def test_a_time_to_an_event_needs_eleven_events_and_no_survivors():
    table = rows(family="cox")
    with pytest.raises(DisclosureError, match="Fewer than 11 rows have the event"):
        shown(table.with_columns(y=np.arange(150) < 10), study("cox"))
    assert not withheld(table.with_columns(y=1), study("cox"))


@pytest.mark.parametrize(
    ("family", "ward", "events", "expected"),
    [
        ("binomial", "c", 3, set()),
        ("binomial", "c", 2, {"ward[c]"}),
        ("binomial", "c", 58, {"ward[c]"}),
        ("binomial", "a", 2, {"ward[b]", "ward[c]"}),
        ("poisson", "c", 0, {"ward[c]"}),
        ("poisson", "c", 60, set()),
        ("cox", "c", 2, {"ward[c]"}),
        ("cox", "c", 60, set()),
    ],
)
def test_a_level_needs_events(family, ward, events, expected):
    table = wards(60, 60, 60, family=family)
    table = with_cell(table, "y", np.flatnonzero(table["ward"] == ward), (np.arange(60) < events).astype(float))
    assert withheld(table, study(family, smooth={})) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (("c", "m"), {"ward[c]:sex[m]"}),
        (("c", "f"), {"ward[c]", "ward[c]:sex[m]"}),
        (("a", "f"), {"ward[b]", "ward[c]", "sex[m]", "ward[b]:sex[m]", "ward[c]:sex[m]"}),
    ],
)
def test_an_interaction_counts_the_crossed_cells(cell, expected):
    table = wards(60, 60, 60).with_columns(sex=np.tile(["f", "m"], 90))
    table = table.filter(~((pl.col("ward") == cell[0]) & (pl.col("sex") == cell[1]) & (pl.int_range(180) % 60 >= 20)))
    assert withheld(table, study(linear=LINEAR | {"sex": {"levels": ["f", "m"]}, "ward:sex": {}})) == expected


@pytest.mark.parametrize("key", ["ward:x1", "x1:ward"])
def test_a_slope_within_a_level_needs_rows_off_that_levels_commonest_value(key):
    table = with_cell(wards(60, 60, 60), "x1", range(120, 170), 0.25)
    assert withheld(table, study(linear=LINEAR | {key: {}})) == {"ward[c]", key.replace("ward", "ward[c]")}


def test_with_an_id_the_rules_count_people():
    with pytest.raises(DisclosureError, match="50 people, and 30"):
        shown(simulated.visits(30, 4), study(id="patient"))
    few = pl.col("patient") < 4
    table = simulated.visits(80, 4).with_columns(
        ward=pl.when(few).then(pl.lit("c")).otherwise(pl.col("ward").replace("c", "a")), x2=pl.col("x2") * few
    )
    assert withheld(table, study(id="patient")) == {"ward[c]", "x2"}
    assert "ward[c]" not in withheld(table)


def test_an_extreme_person_is_dropped_though_no_single_visit_stands_out():
    table = with_cell(simulated.visits(80, 6), "x1", range(6), 25.0)
    assert not shown(table, exact=True).dropped
    assert len(shown(table, study(id="patient"), exact=True).dropped) == 6
    assert not shown(simulated.visits(80, 6), study(id="patient"), exact=True).dropped


def test_one_person_with_most_of_the_visits_costs_a_blurred_release_nothing():
    table = simulated.visits(80, 2)
    crowded = pl.concat([table, *[table[:2]] * 100])
    found, expected = (shown(each, study(id="patient")).unblurred for each in (crowded, table))
    assert found == pytest.approx(expected, abs=0.02)


def test_the_lasso_counts_its_non_zero_coefficients():
    rng = np.random.default_rng(0)
    x, linear = rng.normal(size=(100, 150)), {f"x{j}": {} for j in range(150)}
    table, wide = pl.DataFrame(x, schema=list(linear)), study(linear=linear, smooth={}, penalty="lasso")
    sparse = shown(table.with_columns(y=x[:, :3].sum(axis=1) + rng.normal(size=100)), wide)
    assert 3 <= np.count_nonzero(list(sparse.unblurred.values())) <= 32
    with pytest.raises(DisclosureError, match="degrees of freedom"):
        shown(table.with_columns(y=x[:, :35].sum(axis=1)), wide)


def test_the_rules_can_be_tightened_but_not_loosened():
    assert withheld(wards(50, 50, 15), rules=Rules(min_cell=20)) == {"ward[c]"}
    with pytest.raises(ConfigError, match="min_cell"):
        check_settings(Rules, {"min_cell": 5}, "site.toml")
    with pytest.raises(DisclosureError, match="at least 50 rows"):
        shown(rows(49), rules=Rules(min_rows=20))
