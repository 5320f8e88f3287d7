"""What the default method gains from good sources, and how little it loses to bad ones."""

import warnings

import numpy as np
import polars as pl
import pytest
from lifelines.utils import concordance_index

import transsmap
from support import simulated
from support.simulated import BETA, SAMPLES, rows, sources, study
from transsmap.studies import additive, high_dimensional
from transsmap_agent.release import new_release
from transsmap_shared.study.outcomes import FAMILIES

HOSTILE = {
    "noise": lambda value, rng: rng.normal() * abs(value),
    "flipped": lambda value, rng: -value,
    "too large": lambda value, rng: value * 1000,
    "too small": lambda value, rng: value / 1000,
    "half as large again": lambda value, rng: value * 1.5,
    "1e12": lambda value, rng: 1e12,
}


def spoiled(the_study, kind, coefficients, count, seed):
    rng, spoil = np.random.default_rng(seed), HOSTILE[kind]
    return [
        new_release(the_study, f"bad{m}", {k: spoil(v, rng) for k, v in coefficients.items() if v is not None})
        for m in range(count)
    ]


def excess(model, new):
    """The loss against the true mean, so that no noise hides a difference."""
    family = model.study.outcome
    mean, eta = family.inverse_link(new["eta"].to_numpy()), new["eta"].to_numpy()
    return np.mean(family.deviance(mean, family.link(model.predict(new))) - family.deviance(mean, eta))


@pytest.mark.parametrize(("family", "n"), [("gaussian", 40), ("gaussian", 150), ("binomial", 80), ("poisson", 80)])
def test_five_hostile_sources_cost_under_a_tenth(family, n):
    the_study, new = study(family, smooth={"z": {}}), rows(500, 999, family)
    losses = dict.fromkeys([None, *HOSTILE], 0.0)
    for seed in range(15):
        for kind in losses:
            bad = spoiled(the_study, kind, BETA, 5, seed) if kind else []
            losses[kind] += excess(transsmap.fit(the_study, rows(n, seed, family), bad), new)
    assert max(losses.values()) < 1.1 * losses[None]


@pytest.mark.parametrize("n", [40, 150])
def test_five_hostile_sources_cost_under_a_tenth_on_houses(n):
    the_study, houses = transsmap.Study.load(SAMPLES / "houses/study.toml"), pl.read_csv(SAMPLES / "houses/rows.csv")
    honest = transsmap.release(the_study, houses.filter(site="Old_Town"), "Old_Town").coefficients
    losses = dict.fromkeys([None, *HOSTILE], 0.0)
    for seed, site in enumerate(["North_Ames", "College_Creek", "Edwards", "Somerset"] * 2):
        table = houses.filter(site=site).sample(fraction=1, shuffle=True, seed=seed)
        for kind in losses:
            model = transsmap.fit(the_study, table[:n], spoiled(the_study, kind, honest, 5, seed) if kind else [])
            losses[kind] += np.mean(np.log(model.predict(table[n:]) / table["sale_price"][n:].to_numpy()) ** 2)
    assert max(losses.values()) < 1.1 * losses[None]


def test_five_hostile_sources_cost_under_a_hundredth_of_concordance():
    the_study, new = study("cox", smooth={"z": {}}), rows(500, 999, "cox")
    scores = dict.fromkeys([None, *HOSTILE], 0.0)
    for seed in range(10):
        for kind in scores:
            model = transsmap.fit(
                the_study, rows(80, seed, "cox"), spoiled(the_study, kind, BETA, 5, seed) if kind else []
            )
            scores[kind] += concordance_index(new["days"], -model.predict(new, at=100), new["y"]) / 10
    assert min(scores.values()) > scores[None] - 0.01


def stated(the_study, site, error, seed, shift=0.0):
    """A source whose coefficients are as far from the truth as it says, and `shift` further."""
    rng = np.random.default_rng(seed)
    values = {name: value + shift + error * rng.normal() for name, value in BETA.items()}
    return new_release(the_study, site, values, errors=dict.fromkeys(BETA, error))


def test_a_large_registry_is_not_outvoted_by_five_small_clinics():
    the_study, new, losses, share = study(), rows(500, 999), np.zeros(2), 0
    for seed in range(15):
        registry = stated(the_study, "registry", 2**-7, seed)
        clinics = [stated(the_study, f"clinic{m}", 2**-2, 100 * seed + m + 50) for m in range(5)]
        models = [transsmap.fit(the_study, rows(40, seed), given) for given in ([registry, *clinics], [registry])]
        losses += [excess(model, new) for model in models]
        share += models[0].weights["registry"] / (1 - models[0].weights["target"]) / 15
    assert losses[0] < 1.05 * losses[1]
    assert share > 3 * (1 - share) / 5


@pytest.mark.parametrize("shift", [0.2, 0.5, 2])
def test_a_source_that_claims_tiny_errors_for_wrong_coefficients_does_no_harm(shift):
    the_study, new, losses = study(), rows(500, 999), np.zeros(3)
    for seed in range(15):
        honest = [stated(the_study, f"s{m}", 2**-3, 100 * seed + m) for m in range(4)]
        liar = stated(the_study, "liar", 1e-9, seed, shift)
        choices = [*honest, liar], honest, []
        losses += [excess(transsmap.fit(the_study, rows(60, seed), given), new) for given in choices]
    assert losses[0] < 1.1 * losses[1] < losses[2]


def test_good_sources_help_and_one_hostile_among_them_changes_almost_nothing():
    the_study, new = study(smooth={"z": {}}), rows(500, 999)
    losses = dict.fromkeys(["alone", "good", *HOSTILE], 0.0)
    for seed in range(15):
        good = sources(the_study, 4, seed=100 + 4 * seed)
        choices = {"alone": [], "good": good} | {k: good + spoiled(the_study, k, BETA, 1, seed) for k in HOSTILE}
        for kind, borrowed in choices.items():
            losses[kind] += excess(transsmap.fit(the_study, rows(60, seed), borrowed), new)
    assert losses["good"] < 0.7 * losses.pop("alone")
    assert max(losses.values()) < 1.05 * losses["good"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_wild_coefficient_is_screened_out_even_for_a_level_that_the_target_lacks(family):
    wild = new_release(study(family), "wild", BETA | {"ward[c]": 400.0})
    with pytest.warns(transsmap.TranssmapWarning, match=r"wild is left out.*'ward\[c\]' is implausibly large"):
        model = transsmap.fit(study(family), rows(100, family=family, ward="ab" * 50), [wild])
    assert model.weights == {"target": 1.0}
    assert model.evidence.verdict.word == "no sources"


@pytest.mark.parametrize("factor", [88, 1 / 88])
@pytest.mark.parametrize("knots", [None, [-0.5, 0.5]])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_target_with_a_column_in_other_units_is_told_so_and_blames_no_source(family, knots, factor):
    the_study = study(family, linear=simulated.LINEAR | {"x1": {"knots": knots}})
    table = rows(400, family=family).with_columns(pl.col("x1") * factor)
    borrowed = [transsmap.release(the_study, rows(400, m, family), f"s{m}", exact=True) for m in (1, 2, 3)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = transsmap.fit(the_study, table, borrowed)
    assert not model.left_out and not model.evidence.odd_units
    if factor > 1 or not knots:  # within one stretch, the prior keeps the target's own slope too small to tell
        assert "the target that stands apart in 'x1'" in str(caught[0].message) and "stands apart" in str(model)
        assert model.weights["target"] < 0.9


def test_large_coefficients_that_an_uncentred_interaction_explains_are_not_screened_out():
    the_study = study(linear=simulated.LINEAR | {"ward:x1": {}})
    tables = [rows(300, seed).with_columns(x1=pl.col("x1") + 2000) for seed in range(4)]
    borrowed = [transsmap.release(the_study, table, f"s{m}") for m, table in enumerate(tables[1:])]
    assert max(abs(release.coefficients["ward[b]"]) for release in borrowed) > 100
    assert transsmap.fit(the_study, tables[0], borrowed).left_out == {}


@pytest.mark.parametrize("method", ["paper", "refit", "auto"])
def test_a_coefficient_too_large_to_compute_with_is_left_out(method):
    model = transsmap.fit(study(), rows(), [new_release(study(), "wild", BETA | {"x1": 1e308})], method=method)
    assert list(model.left_out) == ["wild"]


def test_the_default_beats_the_paper_on_its_own_design():
    errors = []
    for seed in range(60):
        network = additive(sources=3, n0=150).draw(seed=seed)
        borrowed = [transsmap.release(site.study, site.table, site.name) for site in network.sources]
        models = [
            transsmap.fit(network.target.study, network.target.table, borrowed, method=m) for m in ("auto", "paper")
        ]
        errors.append([np.mean((model.predict(network.new.table) - network.new.mean) ** 2) for model in models])
    auto, paper = np.mean(errors, axis=0)
    assert auto / paper < 0.023 / 0.027


def test_with_the_lasso_a_source_helps_with_the_terms_that_the_target_shares():
    network = high_dimensional().draw(seed=0)
    target, names = network.target, [term.name for term in network.target.study.coefficients]
    other = new_release(target.study, "other", dict(zip(names, network.sources[0].beta.tolist(), strict=True)))
    models = [transsmap.fit(target.study, target.table, [other], method=method) for method in ("auto", "refit")]
    auto, refit = (np.sum((list(model.coefficients.values()) - target.beta) ** 2) for model in models)
    assert auto < 0.9 * refit
    assert models[0].weights["other"] > models[1].weights["other"]
