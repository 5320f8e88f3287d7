"""The keys `entry` and `competing`: what they mean in a study, and how a table's rows are read under them."""

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import study
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.study.outcomes import RiskSets

LINEAR = {"x": {}}


def timed(id=None, **keys):
    return study("cox", LINEAR, {}, keys, id=id)


def spans(*rows):
    return pl.DataFrame([(*row, 1.0) for row in rows], ["who", "began", "days", "y", "x"], orient="row")


def test_a_study_with_neither_key_keeps_the_fingerprint_of_version_0_2():
    assert timed().fingerprint == "dc48e553db63e8aa43958191d6d86daa"


def test_each_key_changes_the_fingerprint_but_the_causes_order_and_an_absent_entry_do_not():
    found = [timed(), timed(entry="began"), timed(competing=[2, 3]), timed(entry="began", competing=[2, 3])]
    assert len({each.fingerprint for each in found}) == 4
    assert timed(competing=[3, 2]).fingerprint == found[2].fingerprint
    assert found[1].without(["began"]).fingerprint == found[1].fingerprint


def test_a_site_without_late_entry_follows_everyone_from_zero():
    data = load_dataset(timed(entry="began").without(["began"]), {"days": [0, 2, 3], "y": [1, 1, 0], "x": [1, 2, 3]})
    (y,) = data.map(lambda rows: data.study.outcome.response(rows.values))
    assert RiskSets.of(y).at_risk().tolist() == [3, 2]


def test_each_hazard_takes_the_other_causes_as_censoring():
    data = load_dataset(timed(competing=[2, 3]), {"days": [1, 2, 3, 4], "y": [0, 1, 2, 3], "x": [1, 2, 3, 4]})
    assert {prefix: view.events.tolist() for prefix, view in data.hazards.items()} == {
        "": [False, True, False, False],
        "competing/": [False, False, True, True],
    }
    assert data.study.released_names == ("x", "competing/x")
    for view in data.study.hazards.values():
        assert view.hazards == {"": view} and view.fingerprint == data.study.fingerprint


def test_the_figures_give_hazards_whose_cumulative_incidences_they_are():
    declared = timed(competing=[2], times=[10, 30], risks=[0.1, 0.15], competing_risks=[0.2, 0.5])
    ours, others = (np.repeat(view.outcome.rates, [10_000, 20_000]) / 1000 for view in declared.hazards.values())
    free = np.exp(-np.cumsum(ours + others))
    assert np.cumsum(free * ours)[[9_999, -1]] == pytest.approx([0.1, 0.15], rel=1e-3)
    assert np.cumsum(free * others)[[9_999, -1]] == pytest.approx([0.2, 0.5], rel=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"competing": [1]}, "also one of '0', for no event, and '1'"),
        ({"levels": ["well", "ill", "dead"]}, "any other cause under 'competing'"),
        ({"entry": "days"}, "lists 'days' twice"),
        ({"times": [1], "risks": [0.1], "competing_risks": [0.1]}, "needs 'competing'"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message):
    with pytest.raises(transsmap.StudyError, match=message):
        timed(**keys)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 0, 5, 0), (2, 7, 6, 0)], "row 3: 'began' is later than 'days'"),
        ([(1, 0, 5, 0), (1, 5, 5, 1)], "row 3: 'began' equals 'days'"),
        ([(1, 4, 9, 1), (2, 0, 5, 0), (1, 0, 5, 0)], "row 2: it overlaps row 4, which has the same 'who'"),
    ],
)
def test_impossible_spans_are_named(rows, message):
    with pytest.raises(transsmap.TableError, match=message):
        load_dataset(timed("who", entry="began"), spans(*rows))


def test_a_persons_rows_may_touch_leave_a_gap_or_be_empty():
    rows = spans((1, 0, 5, 0), (1, 5, 5, 0), (1, 5, 7, 0), (1, 9, 12, 1), (2, 0, 0, 1))
    assert load_dataset(timed("who", entry="began"), rows).people == 2


@pytest.mark.parametrize("person", ["who", None])
@pytest.mark.parametrize("linear", [LINEAR, LINEAR | {"began": {}}], ids=["unread", "as a predictor"])
def test_start_stop_rows_without_entry_are_a_stop_that_names_the_column(person, linear):
    rows = spans(*((who, 10 * k, 10 * k + 10 - who * (k == 2), k == 2) for who in range(8) for k in range(3)))
    rows = rows.sample(fraction=1, shuffle=True, seed=0) if person else rows
    with pytest.raises(transsmap.TableError, match=r"'began' holds the time at which the same person's row before"):
        load_dataset(study("cox", linear, {}, id=person), rows)


@pytest.mark.parametrize("person", ["who", None])
def test_a_small_number_beside_repeated_rows_is_not_taken_for_the_time_before(person):
    random = np.random.default_rng(0)
    rows = spans(*((at // 2, random.integers(1, 4), random.integers(3, 12), at % 2) for at in range(200)))
    assert load_dataset(timed(person), rows).n == 200
