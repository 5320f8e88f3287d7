"""The steps of the proof in docs/privacy.md."""

import runpy
from fractions import Fraction
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transsmap import Study, Table, TableError
from transsmap_agent.privacy import DEFAULT_BUDGET, Budget, Curator, load
from transsmap_agent.privacy import noise as noise_module
from transsmap_agent.privacy.curator import GRID, SENSITIVITY
from transsmap_agent.privacy.noise import Keyed, Noise, gaussian
from transsmap_agent.privacy.release import estimate
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.table.rows import Rows

AUDIT = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "privacy_audit.py"))
FAMILIES = list(AUDIT["OUTCOMES"])
NUMBERS = st.sampled_from([-1e308, -100, 1e-300, 1, 50, 1e308]) | st.floats(-1e3, 1e3)
PLAIN = Study.from_dict({"name": "plain", "outcome": {"column": "y"}, "linear": {"x": {}}})


def rich(family):
    """With a curve, an interaction, a smooth term and gaps."""
    study = AUDIT["study_of"](family)
    linear = {
        "x": {"mean": 0, "sd": 1, "knots": [0.5]},
        "ward": study.linear["ward"],
        "w": study.linear["w"],
        "ward:w": {},
    }
    return study.with_keys(linear=linear, smooth={"z": {"mean": 0, "sd": 1, "df": 5}}, impute=True)


def dataset(study, table):
    """Past the reader, which would refuse the wildest of these rows."""
    table = table.with_columns(pl.col("ward").replace_strict({"a": 0, "b": 1, "rare": 2}))
    values = {name: table[name].to_numpy().astype(float) for name in study.variables}
    data = Dataset.from_rows(study, [Rows(values, np.arange(len(table)), {"person": table["person"].cast(str)})])
    return Dataset(study, data.chunks)


class Compared(Curator):
    """Puts each question to a table without one person, and to that person alone, too."""

    def __init__(self, data, rho, others):
        super().__init__(data, rho, Keyed(0))
        self.others, self.asked = [Curator(each, rho, Keyed(0)) for each in others], 0

    def look_through(self, view, row_bytes):
        for each in (super(), *self.others):
            each.look_through(view, row_bytes)

    def ask(self, question, share, *, summed=False):
        whole, without, alone = (each.exact_sums(question, summed) for each in (self, *self.others))
        assert np.array_equal(whole - without, alone)
        assert squared_length(alone) <= GRID**4
        self.asked += 1
        return super().ask(question, share, summed=summed)


def squared_length(sums):
    return sum(int(entry) ** 2 for entry in sums.ravel())


def curator_of(rows, rho=1.0, noise=None):
    values = {"y": np.zeros(rows), "x": np.zeros(rows)}
    return Curator(Dataset.from_rows(PLAIN, [Rows(values, np.arange(rows))]), rho, noise or Keyed(0))


@pytest.mark.filterwarnings("ignore:No usable row")
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=5)
@given(
    st.tuples(NUMBERS, NUMBERS, NUMBERS | st.just(np.nan)), st.sampled_from([3, 1e4]), st.integers(0, 3), st.booleans()
)
def test_a_person_moves_every_sum_by_their_own_part_and_within_the_sensitivity(family, numbers, epsilon, who, high):
    study, table = rich(family), AUDIT["others"](family, 67)
    both = AUDIT["with_person"](table, family, list(AUDIT["PLANTED"])[who], AUDIT["ENDINGS"][family][high])
    planted = pl.col("person") < 0
    both = both.with_columns(z=pl.col("x") * pl.col("w")).with_columns(
        pl.when(planted).then(value).otherwise(name).alias(name) for name, value in zip("xwz", numbers, strict=True)
    )
    both = both.sample(fraction=1, shuffle=True, seed=0)
    parts = [dataset(study, both.filter(keep)) for keep in (~planted, planted)]
    curator = Compared(dataset(study, both), Budget.of(epsilon).rho, parts)
    release = estimate(study, curator, Budget.of(epsilon), "site")
    assert curator.asked > 10 and np.isfinite(list(release.coefficients.values())).all()


@settings(max_examples=200)
@given(st.lists(st.floats(), min_size=1, max_size=20), st.lists(st.floats(), min_size=1, max_size=20))
def test_the_bound_holds_whatever_a_question_computes(a, b):
    assert squared_length(curator_of(1).exact_sums(lambda _: (np.c_[a], np.c_[b]))) <= GRID**4


def test_a_long_row_reaches_the_bound_and_rounding_never_passes_it():
    for vector in np.random.default_rng(0).normal(0, 100, (300, 7, 1)):
        sums = curator_of(1).exact_sums(lambda _, vector=vector: (vector, vector))
        assert 0.999 * GRID**4 < squared_length(sums) <= GRID**4


def test_opendps_noise_saturates_instead_of_wrapping():
    sums = np.array([2**63 - 1, 1 - 2**63] * 10)
    assert Noise().add(sums, SENSITIVITY) == pytest.approx(sums, rel=1e-6)


@pytest.mark.parametrize(
    ("family", "people", "epsilon"), [("binomial", 15, 3), ("competing", 600, 1), ("poisson", 3000, 8)]
)
def test_opendps_own_maps_add_up_to_the_claim(monkeypatch, family, people, epsilon):
    used = []
    monkeypatch.setattr(noise_module, "gaussian", lambda scale: used.append(gaussian(scale)) or used[-1])
    study, budget = AUDIT["study_of"](family), Budget.of(epsilon)
    curator = Curator(load(study, AUDIT["others"](family, people), budget), budget.rho, Noise())
    assert estimate(study, curator, budget, "site").privacy == budget.guarantee
    assert 0.999999 * budget.rho < sum(Fraction(each.map(SENSITIVITY)) for each in used) <= budget.rho
    profile = dp.c.make_zCDP_to_approxDP(dp.c.make_composition(used)).map(SENSITIVITY)
    assert 0.9999 * epsilon < profile.epsilon(budget.delta) <= epsilon


def test_an_answer_has_the_noise_that_its_share_pays_for():
    answer = curator_of(1, 0.02, Noise()).ask(lambda _: np.zeros((2500, 1)), 0.25)
    assert answer.std() == pytest.approx((2 * 0.005) ** -0.5, rel=0.1)  # seven standard errors


def test_the_curator_answers_nothing_past_its_budget():
    curator = curator_of(1)
    curator.ask(lambda _: np.ones((1, 1)), 1)
    with pytest.raises(RuntimeError, match="more than its privacy budget"):
        curator.ask(lambda _: np.ones((1, 1)), 1e-6)


@pytest.mark.filterwarnings("ignore::transsmap.TranssmapWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_worst_person_moves_all_the_answers_nearly_to_the_limit_and_no_further(family):
    joins, changes = AUDIT["audit"](AUDIT["released"], AUDIT["study_of"](family), family, 15, draws=0)
    assert 0.5 < joins.shift <= 0.61 and 0.8 < changes.shift <= 1.22


@pytest.mark.filterwarnings("ignore::transsmap.TranssmapWarning")
@pytest.mark.parametrize(("fraction", "holds"), [(1, True), (0.1, False)])
def test_the_audit_of_whole_releases_passes_and_fails_with_a_tenth_of_the_noise(fraction, holds):
    found = AUDIT["audit"](AUDIT["released"], AUDIT["study_of"]("binomial"), "binomial", 15, 30, fraction)
    assert AUDIT["holds"](found) is holds


@pytest.mark.parametrize(
    ("separator", "cell", "value", "other", "mark"),
    [
        (",", "1,100", 1100, 1.1, ","),
        (",", "1.100", 1.1, 1100, ","),
        (";", "1,100", 1.1, 1100, "."),
        (";", "1.100", 1.1, 1100, ","),
    ],
)
def test_no_further_row_changes_how_another_persons_number_is_read(tmp_path, separator, cell, value, other, mark):
    figures = {"mean": 1, "sd": 1}
    study = Study.from_dict({"name": "s", "outcome": {"column": "y", **figures}, "linear": {"x": figures}})

    def first_x(ys, further, **layout):
        rows = [(y, cell) for y in ys * 10] + further
        pl.DataFrame(rows, ["y", "x"], orient="row").write_csv(tmp_path / "rows.csv", separator=separator)
        try:
            data = load(study, Table(tmp_path / "rows.csv", **layout), DEFAULT_BUDGET)
        except TableError as error:
            assert "decimal" in str(error)
            return None
        return data.collect(np.ones(data.n, bool)).values["x"][0]

    rows = [[], *([(y, x)] for y in ("1", "0.5", "0,5") for x in ("1", "0.5", "0,5", "250"))]
    found = {first_x(ys, further) for ys in (["1", "2"], ["1.5", "2.5"], ["1,5", "2,5"]) for further in rows}
    assert found == {value, None}
    assert first_x(["1", "2"], [], decimal=mark) == other
