"""The blurred release: what it estimates, how much noise it has, and where that noise comes from."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import transsmap
from support.simulated import BETA, LINEAR, rows, study, visits, with_cell
from transsmap_agent.disclosure import blur, disclose, people
from transsmap_agent.disclosure.people import each_person
from transsmap_shared.arrays import weighted_gram
from transsmap_shared.data import dataset
from transsmap_shared.data.dataset import load_dataset

FAMILIES = ["gaussian", "binomial", "poisson", "cox"]


def shown(table, the_study=None, **options):
    return disclose(load_dataset(the_study or study(), table), **options)


def drawn(table, the_study=None, secret="secret"):
    return transsmap.release(the_study or study(), table, "A", secret=secret).coefficients


def slope(estimate, exact):
    """The estimate as a multiple of the exact coefficients."""
    return sum(estimate[name] * exact[name] for name in exact) / sum(value**2 for value in exact.values())


@pytest.mark.parametrize(
    ("family", "person"), [*((each, {}) for each in FAMILIES), *((each, {"id": "patient"}) for each in FAMILIES[:3])]
)
def test_the_release_solves_the_noisy_equation_in_which_nobody_passes_the_bound(family, person):
    table = rows(300, family=family).with_columns(patient=np.arange(300) % 100 * (np.arange(300) >= 40))
    equation = shown(with_cell(table, "x1", 0, 9.0), study(family, smooth={}, **person)).equations[""]
    scales, normals = equation.scales, np.array([1.0, -2.0, 0.5, 1.5])
    theta, [chunk] = equation.with_noise(normals), equation.chunks.map(lambda chunk: chunk)
    u, _, weight, residual, reach, _ = scales.rows(theta, chunk)
    scores = each_person(u * weight * residual.clip(-reach, reach), chunk.person)
    lengths = np.linalg.norm(scores, axis=0) / scales.person_bound
    assert person or 0.9 < lengths.max() < 1 + 1e-9
    total = (scores / np.maximum(lengths, 1)).sum(axis=1) - scales.lens @ equation.fit.prior.penalty @ theta
    assert -total / scales.person_bound == pytest.approx(normals / np.sqrt(2 * 0.96 * 0.18507), abs=0.05)


@pytest.mark.parametrize("case", ["lognormal costs", "2% events", "overdispersed counts", "mostly zero"])
def test_with_20000_rows_the_slopes_are_within_a_tenth_of_the_exact_ones(case):
    table, random = rows(20_000), np.random.default_rng(1)
    eta = table["eta"].to_numpy()
    family, y = {
        "lognormal costs": ("gaussian", random.lognormal(eta / 2, 1.2)),
        "2% events": ("binomial", 1 * (random.random(20_000) < expit(eta - 4.55))),
        "overdispersed counts": ("poisson", random.poisson(np.exp(eta / 2 + 1) * random.gamma(1, 1, 20_000))),
        "mostly zero": ("gaussian", random.lognormal(size=20_000) * (random.random(20_000) < expit(eta - 2.5))),
    }[case]
    table, the_study = table.with_columns(y=y), study(family)
    assert slope(drawn(table, the_study), shown(table, the_study, exact=True).unblurred) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_gives_a_noisy_count_and_no_errors_and_is_worth_what_it_says(family):
    found = shown(rows(400, family=family), study(family))
    exact = transsmap.release(study(family), rows(400, family=family), "A", exact=True)
    draws = [found.release("A", bytes([each + 1])) for each in range(40)]
    assert {(each.kind, each.errors, each.epsilon) for each in draws} == {("blurred", None, None)}
    counts = np.array([each.people for each in draws])
    assert abs(counts.mean() - 400) < 4 and 6 < counts.std() < 11
    noise = np.mean([np.var([each.coefficients[k] for each in draws]) / exact.errors[k] ** 2 for k in BETA])
    assert 0.4 < noise / (0.9 * 400 / found.worth - 1) < 2.5  # an exact release's errors are known to a factor of √2


@pytest.mark.parametrize(
    "options",
    [{}, {"family": "poisson"}, {"penalty": "lasso"}, {"outcome": {"transform": "log"}}, {"smooth": {"z": {}}}],
)
def test_the_size_of_an_absurd_outcome_does_not_matter(options):
    table = rows(400, family="poisson").with_columns(pl.col("y") + ("family" not in options))
    large, larger = (shown(with_cell(table, "y", 7, value), study(**options)) for value in (1e6, 1e15))
    assert large.unblurred == pytest.approx(larger.unblurred, abs=0.02)
    assert large.unblurred == pytest.approx(shown(table, study(**options)).unblurred, abs=0.15)


def test_a_persons_visits_are_bounded_together_wherever_they_lie(monkeypatch):
    table = visits(60, 20).with_columns(y=pl.col("y") + 30 * (pl.col("patient") == 0))
    whole = drawn(table, study(id="patient"))
    monkeypatch.setattr(dataset, "_CACHE_ROWS", 130)
    monkeypatch.setattr(people, "_CHUNK_ROWS", 100)
    monkeypatch.setattr(people, "_BATCH_ROWS", 500)
    for each in (table, table.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("patient") + 100)):
        assert drawn(each, study(id="patient")) == pytest.approx(whole)


@pytest.mark.parametrize("exact", [False, True])
def test_each_hazard_is_released_with_late_entry_and_start_stop_rows(exact):
    table = rows(3000, family="cox").with_columns(pl.col("days") + 2, patient=np.arange(3000), entered=0.5)
    table = table.with_columns(y=pl.when((pl.col("y") == 0) & (pl.col("days") < 300)).then(2.0).otherwise("y"))
    split = pl.concat([table.with_columns(days=1.0, y=0.0), table.with_columns(entered=1.0)])
    outcome = {"entry": "entered", "levels": [0, 1], "competing": [2]}
    the_study = study("cox", outcome=outcome, id="patient")
    found = transsmap.release(the_study, split, "A", exact=exact, secret="secret").coefficients
    assert found == pytest.approx(BETA | {f"competing/{name}": 0 for name in BETA}, abs=0.3)
    assert shown(split, the_study).worth > 0.8 * shown(table, the_study).worth


@pytest.mark.parametrize("keys", [{}, {"family": "cox"}, {"penalty": "lasso"}, {"impute": True}])
def test_with_a_secret_asking_again_gives_the_same_answer_in_any_order_and_under_any_name(keys):
    table = with_cell(rows(300, family=keys.get("family", "gaussian")), "ward", range(9), None)
    again = study(linear={"ward": {"levels": ["a", "c", "b"]}, "x2": {}, "x1": {}}, name="other", **keys)
    assert drawn(table.reverse(), again) == pytest.approx(drawn(table, study(**keys)), abs=2e-3)


def test_any_other_fit_or_secret_gets_unrelated_noise():
    table = rows(300).with_columns(w=np.arange(300) % 7, patient=np.arange(300) // 2, other=np.arange(300) % 150)
    fits = [
        shown(table),
        shown(with_cell(table, "z", 5, table["z"][5] + 1e-12)),
        shown(table, study(smooth={"z": {"df": 4}})),
        shown(table, study(local={"w": {}})),
        shown(table, study(id="patient")),
        shown(table.with_columns(patient="other"), study(id="patient")),
    ]
    pairs = [(each, b"one") for each in fits] + [(fits[0], b"two")]
    noise = [[each.release("A", key).coefficients[k] - each.unblurred[k] for k in BETA] for each, key in pairs]
    assert np.all(np.triu(np.corrcoef(noise), 1) < 0.99)


def test_the_lasso_keeps_its_zeros_and_hides_a_term_that_barely_enters():
    random = np.random.default_rng(99)
    noise = {f"n{j}": random.normal(size=300) for j in range(30)}
    found = shown(rows(300).with_columns(**noise), study(linear=LINEAR | {name: {} for name in noise}, penalty="lasso"))
    values = found.release("A", b"secret").coefficients
    zeros, released = ({name for name in each if each[name] == 0} for each in (found.unblurred, values))
    assert len(zeros) > 5 and zeros < released and 0 < abs(values["x1"] - found.unblurred["x1"]) < 0.2


def test_an_outcome_that_the_predictors_give_exactly_is_still_released():
    assert drawn(rows().with_columns(y=2 * pl.col("x1")))["x1"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exact": "no"}, "True or False"),
        ({"secret": 1}, "text or bytes"),
        ({"exact": True, "epsilon": 1}, "cannot be"),
    ],
)
def test_a_wrong_option_names_its_fix(options, message):
    with pytest.raises(transsmap.ConfigError, match=message):
        transsmap.release(study(), rows(), "A", **options)


def test_one_person_with_forty_events_does_not_bend_the_baseline_that_others_are_scored_against():
    table, the_study = rows(150, family="cox").with_columns(patient=np.arange(150)), study("cox", id="patient")
    theirs = table[:1].with_columns(patient=pl.lit(-1, pl.Int64), x1=2.5, x2=2.5, y=1.0, days=300.0)
    twice, often = (shown(pl.concat([table, *[theirs] * count]), the_study).unblurred for count in (2, 40))
    assert often == pytest.approx(twice, abs=0.02)


def test_noise_that_outweighs_a_few_events_still_gives_slopes_of_a_sane_size():
    table = rows(60, family="binomial").with_columns(y=1 * (np.arange(60) < 11))
    equation = shown(table, study("binomial", {"x1": {}, "x2": {}}, {})).equations[""]
    assert np.abs(equation.with_noise(np.array([4.0, -4.0]))[:2]).max() < 4


@pytest.mark.parametrize("wild", [False, True], ids=["no bound binds", "one person dominates a column"])
@pytest.mark.parametrize("family", FAMILIES[:2])
def test_a_large_tables_shorter_passes_give_the_same_release(family, wild, monkeypatch):
    table, the_study = rows(60_000, family=family), study(family, {"x1": {}, "x2": {}}, {})
    table = table.with_columns(pl.col("x1").clip(-2, 2), pl.col("x2").clip(-2, 2))
    if wild:
        table = with_cell(table.with_columns(pl.col("x2") * (pl.int_range(60_000) < 60)), "x2", 0, 12.0)
    whole, formed = drawn(table, the_study), []
    monkeypatch.setattr(blur, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(blur, "weighted_gram", lambda *given: formed.append(1) or weighted_gram(*given))
    assert drawn(table, the_study) == pytest.approx(whole, abs=1e-4) and bool(formed) == wild
