"""The network model, and what a small target's rows make of it."""

import pickle
from functools import cache

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import BETA, rows, study, with_cell
from transsmap_agent.release import new_release
from transsmap_coordinator.model.network import BASELINE

FIGURES = {
    "x1": {"mean": 0, "sd": 1},
    "x2": {"mean": 0, "sd": 1},
    "ward": {"levels": ["a", "b", "c"], "shares": [1, 1, 1]},
}
OUTCOMES = {
    "gaussian": {"mean": 0, "sd": 1.6},
    "binomial": {"mean": 0.5},
    "poisson": {"mean": 2.5, "sd": 4},
    "cox": {"times": [30, 150, 500], "risks": [0.25, 0.55, 0.8]},
}
every_family = pytest.mark.parametrize("family", OUTCOMES)


def shared(family="gaussian", **keys):
    return study(family, **{"linear": FIGURES, "smooth": {}, "outcome": OUTCOMES[family], "baseline": "shared"} | keys)


@cache
def releases(family="gaussian", count=9, n=None, seed=100):
    n = n or (500 if family == "poisson" else 100)  # these counts are very skewed
    return tuple(transsmap.release(shared(family), rows(n, seed + m, family), f"s{m}") for m in range(count))


def predicted(model, table):
    return model.predict(table, at=100 if model.follow_up else None)


def misfit(model, new):
    """The mean squared error on the link's scale, of which about 0.1 is the column that no model has."""
    found = predicted(model, new)
    link = np.log(-2 * np.log1p(-found)) if model.follow_up else model.study.outcome.link(found)
    return np.mean((link - new["eta"].to_numpy()) ** 2)


@every_family
def test_with_no_rows_the_model_is_near_the_truth_and_is_an_ordinary_model(family):
    model, new = transsmap.fit(shared(family), None, releases(family)), rows(400, 1, family)
    at = {"at": 100} if model.follow_up else {}
    assert misfit(model, new) < 0.25
    assert (model.rows, model.weights["target"], model.network.share, model.date) == (0, 0, 1, None)
    assert sum(model.weights.values()) == pytest.approx(1) and not model.network.thin
    assert model.record.typical == {"x1": 0, "x2": 0, "ward": 0} and model.record.ranges["x1"][1] >= 4
    lower, upper = model.predict_interval(new, **at)
    assert (lower <= upper).all() and model.explain(new, **at).columns[0] == "baseline"
    again = pickle.loads(pickle.dumps(model))
    assert (predicted(again, new) == predicted(model, new)).all() and again.network == model.network
    assert again.predict_interval(new, **at)[1] == pytest.approx(upper)
    assert "x1" in str(model) and str(model.validate(new, **at))


def test_it_depends_on_the_study_and_the_releases_alone():
    given = releases()
    models = [transsmap.fit(shared(), *each) for each in [(None, given), (rows()[:0], given[::-1]), (None, given[1:])]]
    assert models[0].record.predictor == models[1].record.predictor
    assert models[0].network.id == models[1].network.id != models[2].network.id


def test_each_member_has_its_own_estimates_without_their_shrinkage():
    network = transsmap.fit(shared(), None, releases(count=30, n=30)).network
    found = np.array([(each.effects["x1"].value, each.effects["x1"].error) for each in network.members])
    assert np.average(found[:, 0], weights=found[:, 1] ** -2) == pytest.approx(1, abs=0.25)
    assert np.mean([each.coefficients["x1"] for each in releases(count=30, n=30)]) < found[:, 0].mean()
    assert network.effects.keys() == {*BETA, BASELINE}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_its_intervals_hold_a_new_outcome(family):
    new = rows(2000, 1, family)
    lower, upper = transsmap.fit(shared(family), None, releases(family)).predict_interval(new)
    assert 0.85 < np.mean((lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)) < 0.96


@every_family
@pytest.mark.parametrize("n", [1, 2, 9])
def test_a_few_rows_move_the_model_a_little_and_give_no_verdict(family, n):
    model, new = transsmap.fit(shared(family), rows(n, 5, family), releases(family)), rows(400, 1, family)
    assert model.rows == n and 0.6 < model.network.share < 1 and model.alone is None
    assert misfit(model, new) < 0.35
    assert model.evidence.verdict.word == "too few to judge"
    assert np.isfinite(model.predict_interval(new, at=100 if model.follow_up else None)).all()


@every_family
def test_the_rows_of_a_site_with_worse_outcomes_raise_its_predictions_with_no_jump_at_twenty(family):
    table = rows(400, 5, family)
    table = table.filter(pl.col("days") < 150 if family == "cox" else pl.col("y") > pl.col("y").quantile(0.3))
    means = [predicted(transsmap.fit(shared(family), table[:n], releases(family)), table).mean() for n in (0, 19, 20)]
    assert means[0] < means[1] and abs(means[2] - means[1]) < (means[1] - means[0]) / 4


@pytest.mark.parametrize("n", [8, 30])
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_a_site_with_no_event_and_one_value_of_a_column_gets_a_model(family, n):
    table = rows(n, 5, family, ward="a" * n).with_columns(y=0.0, x2=0.5)
    model, network = (transsmap.fit(shared(family), each, releases(family)) for each in (table, None))
    assert 0 < predicted(model, table).mean() < predicted(network, table).mean()
    assert model.coefficients["ward[b]"] > 0.2


def test_a_small_site_keeps_a_column_that_it_has_no_value_for_and_its_own_terms():
    the_study = shared(impute=True, smooth={"z": {"mean": 0.5, "sd": 0.3}})
    given = [transsmap.release(the_study, rows(300, m), f"s{m}") for m in range(3)]
    model = transsmap.fit(the_study, rows(12, 9).with_columns(x1=pl.lit(None, float)), given)
    assert model.coefficients["x1"] == pytest.approx(1, abs=0.2) and misfit(model, rows(400, 1)) < 0.4
    assert "z" not in transsmap.fit(the_study, None, given).study.predictors


def test_a_typo_among_a_few_rows_is_bounded_by_the_studys_figures():
    with pytest.warns(transsmap.TranssmapWarning, match="Row 3 has a wild value: its 'y'"):
        model = transsmap.fit(shared(), with_cell(rows(3, 5), "y", 1, 400.0), releases())
    assert misfit(model, rows(400, 1)) < 0.4


def test_a_column_that_is_constant_within_each_site_shows_in_the_intercepts():
    def site(m):
        table, wealth = rows(60, m), np.linspace(-1.7, 1.7, 30)[m]
        return table.with_columns(x2=wealth, y=pl.col("y") + 0.5 * pl.col("x2") - 0.5 * wealth)

    model = transsmap.fit(shared(), None, [transsmap.release(shared(), site(m), f"s{m}") for m in range(30)])
    assert model.coefficients["x2"] == pytest.approx(-0.5, abs=0.2)


def test_a_crowd_of_honest_sites_is_not_left_out_where_the_model_of_their_releases_is_wrong():
    linear = {name: {"mean": 0, "sd": 1} for name in "abc"}
    keys = {"name": "s", "baseline": "shared", "outcome": {"column": "y", "mean": 0, "sd": 1.3}, "linear": linear}
    the_study, rng, sources = transsmap.Study.from_dict(keys), np.random.default_rng(0), []
    for m in range(60):
        a, b, c = *rng.normal(size=(2, 100)), np.full(100, rng.normal())
        table = {"a": a, "b": b, "c": c, "y": 0.5 * a - 0.4 * b + 0.5 * c + rng.normal(size=100)}
        sources.append(transsmap.release(the_study, table, f"s{m}"))
    assert len(transsmap.fit(the_study, None, sources).left_out) <= 3


@pytest.mark.parametrize("spoil", [lambda y: -y, lambda y: 10 * y], ids=["flipped", "other units"])
def test_a_mistaken_site_of_any_size_is_named_and_does_no_harm(spoil):
    wrong = transsmap.release(shared(), rows(5000, 7).with_columns(y=spoil(pl.col("y"))), "wrong")
    with pytest.warns(transsmap.TranssmapWarning, match="wrong is left out.*too far from those of the other sources"):
        model = transsmap.fit(shared(), None, [*releases(), wrong])
    honest = transsmap.fit(shared(), None, releases())
    assert model.coefficients == pytest.approx(honest.coefficients, abs=0.05)
    assert [each.site for each in model.network.members if not each.standing] == ["wrong"]


@pytest.mark.parametrize("field", ["centres", "scales"])
@pytest.mark.parametrize("value", [1e29, 1e190])
def test_a_release_with_absurd_figures_cannot_stop_the_network(field, value):
    first, *others = releases()
    figures = first.figures.model_copy(update={field: getattr(first.figures, field) | {"x1": value}})
    model = transsmap.fit(shared(), None, [first.model_copy(update={"figures": figures}), *others])
    assert model.coefficients["x1"] == pytest.approx(1, abs=0.2)


def test_no_site_outweighs_nine_others_whatever_it_claims():
    near = new_release(shared(), "loud", {k: v + 0.1 for k, v in BETA.items()}, errors=dict.fromkeys(BETA, 1e-9))
    assert 0.2 < transsmap.fit(shared(), None, [*releases(n=25), near]).weights["loud"] < 0.55


def test_sources_of_every_kind_are_mixed_and_those_outside_the_proof_are_named():
    plain = study(smooth={})
    others = [transsmap.release(plain, rows(300, m), f"o{m}", exact=bool(m)) for m in range(2)]
    model = transsmap.fit(shared(), None, [*releases(count=3), *others])
    assert [each.kind for each in model.network.members] == ["blurred", "exact", *["private"] * 3]
    assert "does not cover o0, o1" in " ".join(model.network.notes)
    assert min(each.standing for each in model.network.members) > 0.5 and model.weights["o1"] > 0.15
    with pytest.warns(transsmap.TranssmapWarning, match="No source has released a baseline.*--amend"):
        assert transsmap.fit(shared(), None, others).network.thin


def test_a_few_tiny_sites_are_too_thin_and_their_intervals_show_it():
    models = [transsmap.fit(shared("binomial"), None, releases("binomial", *size)) for size in [(3, 12), (9, 100)]]
    thin, ample = (np.diff(model.predict_interval(rows(50, 1, "binomial")), axis=0).mean() for model in models)
    assert "too thin" in " ".join(models[0].network.notes) and thin > 1.5 * ample


def test_with_competing_causes_both_hazards_are_pooled():
    def site(n, seed):
        table = rows(n, seed, "cox")
        return table.with_columns(y=pl.when(pl.col("y") == 0).then(2 * (pl.int_range(n) % 2)).otherwise(1).cast(int))

    outcome = OUTCOMES["cox"] | {"levels": [0, 1], "competing": [2], "competing_risks": [0.02, 0.06, 0.15]}
    the_study, new = shared("cox", outcome=outcome), site(2000, 1)
    given = [transsmap.release(the_study, site(200, m + 2), f"s{m}") for m in range(6)]
    seen = transsmap.fit(the_study, new).predict(new, at=300).mean()
    for table in (None, new[:5], new[:40]):
        model = transsmap.fit(the_study, table, given)
        assert model.predict(new, at=300).mean() == pytest.approx(seen, abs=0.07)
        assert {"competing/x1", "competing/" + BASELINE} <= model.network.effects.keys()
        assert sum(each.share for each in model.network.members) == pytest.approx(1)
        assert model.evidence.verdict.word and np.isfinite(model.predict_interval(new[:5], at=300)).all()


def test_a_large_site_has_its_own_baseline_hazard_at_every_time():
    table = rows(3000, 5, "cox").with_columns(days=pl.col("days") ** 2 / 600)
    means = [
        transsmap.fit(shared("cox"), table, given).predict(table, at=[1, 10, 30, 200, 550]).mean(axis=0)
        for given in (releases("cox"), ())
    ]
    assert means[0] == pytest.approx(means[1], abs=0.01)


@pytest.mark.parametrize(("table", "words"), [(None, "share no baseline"), (rows(5), "at least 20 usable rows")])
def test_without_a_shared_baseline_the_error_says_what_to_set(table, words):
    with pytest.raises(transsmap.FitError, match=f'{words}.*baseline = "shared"'):
        transsmap.fit(shared(baseline="local"), table, releases())


def test_the_network_model_needs_a_source():
    with pytest.raises(transsmap.FitError, match="needs sources"):
        transsmap.fit(shared(), None)
