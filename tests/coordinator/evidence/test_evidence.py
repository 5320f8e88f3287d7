import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import transsmap
from support import simulated
from support.simulated import BETA, rows, sources, study
from transsmap.studies import additive
from transsmap_agent.release import new_release
from transsmap_coordinator.evidence.intervals import Intervals
from transsmap_coordinator.evidence.metrics import Scored, area_under_curve
from transsmap_coordinator.evidence.verdict import Verdict


def test_useless_sources_are_rarely_said_to_have_helped():
    words = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        noise = [new_release(study(), f"s{m}", dict(zip(BETA, rng.normal(size=4), strict=True))) for m in range(3)]
        words.append(transsmap.fit(study(), rows(60, seed), noise, site="here").evidence.verdict.word)
    assert words.count("helped") <= 6


def test_true_coefficients_are_often_said_to_have_helped_a_small_target_and_never_to_have_hurt():
    """Thirty rows show even this gain at the 90% level only about half the time, so the bound is 40%."""
    words = []
    for seed in range(30):
        target = additive(n0=30).draw(seed=seed).target
        truth = {f"x{j + 1}": value for j, value in enumerate(target.beta.tolist())}
        true = [new_release(target.study, f"s{m}", truth) for m in range(3)]
        words.append(transsmap.fit(target.study, target.table, true, site="here").evidence.verdict.word)
    assert words.count("helped") >= 12 and "hurt" not in words


def test_the_verdict_can_say_hurt_and_counts_a_person_once():
    rng = np.random.default_rng(0)
    y, losses = rng.normal(size=400), np.repeat(1.1 + 0.5 * np.array([1, -1] * 10), 20)

    def word(person):
        ours, alone = (Scored.of(study().outcome, y, (y + miss)[None], person) for miss in (losses**0.5, 1))
        return Verdict.of(ours, alone, "", sources=True).word

    assert (word(None), word(np.arange(400) // 20)) == ("hurt", "made no clear difference")


@pytest.mark.parametrize("family", ["binomial", "cox", "poisson", "gaussian"])
@pytest.mark.parametrize("events", [1, 2, 10])
def test_a_few_events_are_too_few_to_judge_by_but_are_still_shown(family, events):
    table = rows(60, family=family).with_columns(y=(pl.col("eta").rank(descending=True) <= events).cast(float))
    paper = transsmap.Published.from_dict({"name": "Lee", "scale": "coefficient", "effects": {"x1": 0.1}})
    model = transsmap.fit(study(family), table, [paper])
    evidence = transsmap.Model.from_json(model.to_json()).evidence
    assert evidence.verdict.word == "too few to judge" and "fewer than 11 events" in evidence.verdict.sentence
    assert "helped" not in str(model) and "%" not in evidence.verdict.sentence
    assert evidence.counts.events == events and evidence.own_coefficients.keys() == model.coefficients.keys()


def test_events_are_counted_by_person_and_non_events_count_too():
    table = rows(200, family="binomial").with_row_index("visit")
    few = table.with_columns(patient=pl.when(pl.col("y") == 1).then(pl.col("visit") % 5).otherwise("visit"))
    assert transsmap.fit(study("binomial", id="patient"), few).evidence.verdict.lacking == "events"
    most = table.with_columns(y=(pl.col("visit") > 3).cast(float))
    assert transsmap.fit(study("binomial"), most).evidence.verdict.lacking == "non-events"
    said = transsmap.fit(study("binomial"), table).evidence.verdict.sentence
    assert f"with {table['y'].sum():.0f} events" in said


def test_with_an_id_the_claimed_error_is_honest_about_repeated_visits():
    claims, true = {"patient": 0.0, None: 0.0}, 0.0
    for seed in range(10):
        table, new = simulated.visits(25, 4, seed), rows(1000, 500 + seed)
        for declared in claims:
            model = transsmap.fit(study(smooth={"z": {"df": 6}}, id=declared), table, [], method="refit")
            claims[declared] += model.evidence.verdict.alone
        true += np.mean((model.predict(new) - new["y"].to_numpy()) ** 2)
    assert claims[None] < 0.6 * true
    assert claims["patient"] > 0.85 * true


@pytest.mark.parametrize("kind", ["gaussian", "log", "overdispersed"])
def test_ninety_percent_intervals_cover_about_ninety_percent(kind):
    def draw(n, seed):
        table, rng = rows(n, seed), np.random.default_rng(seed + 1)
        counts = rng.poisson(5 * np.exp(table["eta"].to_numpy() / 2) * rng.gamma(1, 1, n))
        return table.with_columns(y={"gaussian": table["y"], "log": table["y"].exp(), "overdispersed": counts}[kind])

    the_study = {"gaussian": study(), "log": study(outcome={"transform": "log"}), "overdispersed": study("poisson")}[
        kind
    ]
    new, covered = draw(2000, 999), []
    for seed in range(12):
        lower, upper = transsmap.fit(the_study, draw(120, 2 * seed), []).predict_interval(new, level=0.9)
        covered.append(np.mean((lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)))
    assert 0.87 < np.mean(covered) < 0.95


@pytest.mark.parametrize("people", [20, 45, 200])
@pytest.mark.parametrize("errors", ["standard_normal", "laplace", "lognormal", "uniform"])
def test_intervals_cover_whatever_the_errors_are_like(people, errors):
    draw, covered = getattr(np.random.default_rng(0), errors), []
    for _ in range(150):
        y = draw(size=people)
        intervals = Intervals.of(study().outcome, y, np.zeros(people), people)
        covered.append(np.mean(np.abs(draw(size=500)) <= intervals.around(study().outcome, np.zeros(1), 0.9)[1]))
    assert 0.87 < np.mean(covered) < 0.95


def test_an_interval_is_the_conformal_order_statistic_and_refuses_a_level_beyond_its_rows():
    intervals = Intervals.of(study().outcome, np.arange(1.0, 50), np.zeros(49), people=49)
    assert intervals.around(study().outcome, np.zeros(1), 0.8) == ([-40], [40])
    with pytest.raises(transsmap.ConfigError, match=r"up to the level 0\.98"):
        intervals.around(study().outcome, np.zeros(1), 0.99)


def test_a_yes_no_outcome_has_auc_and_brier_and_no_interval_for_the_outcome():
    model = transsmap.fit(study("binomial"), rows(300, family="binomial"), sources(study("binomial")))
    assert 0.7 < model.evidence.with_sources.auc < 0.85
    assert 0.15 < model.evidence.alone.brier < 0.23
    assert model.evidence.intervals is None


def test_auc_agrees_with_scikit_learn_under_ties():
    table = rows(200, family="binomial")
    y, eta = table["y"].to_numpy(), table["eta"].to_numpy().round()
    assert area_under_curve(y > 0, eta).value == pytest.approx(roc_auc_score(y, eta))


@pytest.mark.parametrize("factor", [1000, 2.54, 0.001])
@pytest.mark.parametrize("errors", [True, False])
def test_a_source_in_other_units_is_flagged_and_the_others_are_not(factor, errors):
    odd = transsmap.release(study(), rows(600, 7).with_columns(pl.col("x1") / factor), "odd")
    odd = odd if errors else odd.model_copy(update={"errors": None})
    assert transsmap.fit(study(), rows(), [*sources(study()), odd]).evidence.odd_units == {"odd": ("x1",)}


def test_a_source_whose_effect_really_differs_is_not_blamed_for_its_units():
    """Its standard errors tell the two apart, so a blurred release, which has none, cannot."""
    other = transsmap.release(study(), rows(600, 7).with_columns(y=pl.col("y") + 2 * pl.col("x1")), "other", exact=True)
    assert transsmap.fit(study(), rows(), [*sources(study()), other]).evidence.odd_units == {}


def test_a_weight_is_stable_only_where_the_rows_settle_it():
    far = new_release(study(), "far", {name: 3 * value for name, value in BETA.items()})
    shares = transsmap.fit(study(), rows(), [*sources(study()), far], method="refit").evidence.stability
    assert shares["far"][1] < 0.15
    assert max(high - low for low, high in shares.values()) > 0.4


def test_a_curve_is_drawn_between_round_values_with_eleven_people_beyond_each():
    table = rows(300).with_columns(z=pl.col("z") * 10)
    low, high = transsmap.fit(study(smooth={"z": {}}), table, []).evidence.spans["z"]
    assert 11 <= (table["z"] < low).sum() < 45 and 11 <= (table["z"] > high).sum() < 45 and low % 0.5 == high % 0.5 == 0


def test_the_weights_ranges_and_the_targets_own_coefficients_are_given_by_name():
    model = transsmap.fit(study(), table := rows(2000), sources(study()))
    assert model.evidence.stability.keys() == model.weights.keys()
    assert all(0 <= low <= high <= 1 for low, high in model.evidence.stability.values())
    assert model.evidence.own_coefficients == pytest.approx(transsmap.fit(study(), table).coefficients)
