"""Four ways in which a release could give a patient away. Each test also shows that its reader can succeed."""

import runpy
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import rows, study, with_cell
from support.site import Site, make_rows
from transsmap_agent.kinds import Protection

KINDS = ["private", "blurred"]
OUTCOMES = {"cox": {"times": [200, 600], "risks": [0.55, 0.8]}, "binomial": {"mean": 0.5}}


def study_of(family, kind):
    figures = {"mean": 0, "sd": 1} if kind == "private" else {}
    return study(family, {"x1": figures, "x2": figures}, {}, figures and OUTCOMES[family])


def releases(the_study, table, count, **options):
    prepared = (protection := Protection(**options)).prepare(protection.load(the_study, table))
    return [prepared.release("A", bytes([each + 1])) for each in range(count)]


def values(drawn):
    return np.array([list(each.coefficients.values()) for each in drawn])


def distance(first, second, noise):
    """Between the means of two sets of draws, in standard deviations of `noise`."""
    gap = first.mean(axis=0) - second.mean(axis=0)
    return np.sqrt(gap @ np.linalg.solve(np.cov(noise.T), gap))


@pytest.mark.parametrize("kind", KINDS)
def test_a_survivor_at_high_risk_moves_a_cox_release_no_more_than_anyone(kind):
    table, the_study = rows(150, family="cox"), study_of("cox", kind)
    joined = pl.concat([table, table[:1].with_columns(x1=4.0, x2=-3.0, y=0.0, days=600.0)])
    without, within = (values(releases(the_study, each, 60)) for each in (table, joined))
    assert distance(without, within, without) < 0.61 + 0.4  # the distance's own error is 0.18
    unbounded = (
        np.array([list(transsmap.fit(the_study, each, method="refit").coefficients.values())])
        for each in (table, joined)
    )
    assert distance(*unbounded, without) > 2


@pytest.mark.parametrize("kind", KINDS)
def test_no_field_but_the_noisy_ones_tells_a_patients_outcome(kind):
    """A reader who knows the other cells looks for a value that one outcome can give and the other cannot."""
    the_study = study_of("binomial", kind)

    def errors(outcome, unit, count=1, **options):
        table = with_cell(with_cell(rows(60, 1, "binomial"), "x2", 0, 3.0), "y", 0, outcome)
        drawn = releases(the_study, table.with_columns(pl.col("x2") * unit), count, **options)
        return [each.errors and each.errors["x2"] for each in drawn]

    units = 2 ** np.linspace(-0.5, 0.5, 12)  # in one of these, an error that has no noise is rounded up or down by it
    unit = next(each for each in units if errors(0.0, each, exact=True) != errors(1.0, each, exact=True))
    no, yes = errors(0.0, unit, 30), errors(1.0, unit, 30)
    if kind == "blurred":
        assert set(no) == set(yes) == {None}
    else:
        assert abs(np.mean(no) - np.mean(yes)) < 1.22 * np.std(no)


def test_growth_elsewhere_cannot_buy_enough_draws_to_average_the_noise_away(tmp_path):
    site, made = Site(tmp_path, make_rows(300).drop("person")), []
    for step in range(12):
        site.set_rows(site.rows, *[site.rows.filter(pl.col("ward") == "a")] * step)
        made.append(site.invoke("release", "--amend").exit_code == 0)
    assert made == [True] * 3 + [False] * 9
    recovered = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "repeated_releases.py"))["recovered"]
    assert recovered("binomial", "blurred", "worst", 3, 60) < 0.65 < recovered("binomial", "blurred", "worst", 12, 40)


@pytest.mark.usefixtures("fresh_noise")
@pytest.mark.parametrize("kind", KINDS)
def test_without_a_secret_no_guess_at_the_unknown_outcomes_reproduces_a_release(kind):
    table, the_study = rows(60, family="binomial"), study_of("binomial", kind)

    def matches(**options):
        guesses = (with_cell(table, "y", [0, 1, 2], guess) for guess in product([0.0, 1.0], repeat=3))
        seen, *tried = (transsmap.release(the_study, each, "A", **options).coefficients for each in [table, *guesses])
        return tried.count(seen)

    assert (matches(), matches(secret="known to the reader")) == (0, 1)
