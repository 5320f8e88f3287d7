"""The steps of the argument in docs/differential-privacy.md."""

from fractions import Fraction

import numpy as np
import opendp.prelude as dp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transsmap_agent.privacy import Budget, prepare
from transsmap_agent.privacy import curator as curator_module
from transsmap_agent.privacy.curator import GRID, SENSITIVITY, SHARES, Curator, exact_sums, gaussian
from transsmap_agent.privacy.estimator import estimate
from transsmap_shared.study import Study

STUDY = Study.from_dict(
    {
        "name": "mixed",
        "outcome": {"column": "y", "range": [-50, 50]},
        "linear": {
            "x": {"range": [0.01, 1000], "transform": "log"},
            "g": {"levels": [0, 1, 2]},
            "g:x": {},
        },
        "smooth": {"z": {"range": [-100, 100]}, "w": {"range": [0, 1], "df": 6, "degree": 5}},
    }
)
NUMBERS = st.sampled_from([-1e308, -100, -50, 1e-300, 0.01, 1, 50, 1000, 1e308]) | st.floats(-1e3, 1e3)
ROWS = st.fixed_dictionaries(
    {"y": NUMBERS, "x": NUMBERS.map(abs).filter(bool), "g": st.integers(0, 2), "z": NUMBERS, "w": NUMBERS}
)


def table_of(rows):
    random = np.random.default_rng(rows)
    y, z = random.normal(size=(2, rows))
    return {
        "y": y,
        "x": random.lognormal(size=rows),
        "g": random.integers(3, size=rows),
        "z": z,
        "w": random.random(rows),
    }


def squared_length(sums):
    return sum(int(entry) ** 2 for entry in sums.ravel())


class Recorder(Curator):
    """Keeps the questions. Its noise is seeded, which OpenDP's cannot be."""

    def __init__(self, prepared, epsilon):
        super().__init__(prepared.add_up, Budget.of(epsilon).rho)
        self.questions, self.random = [], np.random.default_rng(0)

    def ask(self, question, shares):
        self.questions.append(question)
        return super().ask(question, shares)

    def add_noise(self, sums, scale):
        return sums + self.random.normal(0, scale, sums.shape)


def questions_for(prepared, epsilon):
    recorder = Recorder(prepared, epsilon)
    estimate(prepared.columns, recorder)
    return recorder.questions


@settings(max_examples=15)
@given(ROWS, st.sampled_from([0, 1, 40, 2048]), st.sampled_from([1, 30, 1e6]), st.floats(0, 1))
def test_a_row_moves_every_sum_by_its_own_part_and_within_the_sensitivity(row, rows, epsilon, place):
    table = table_of(rows)
    without = prepare(STUDY, table)
    alone = prepare(STUDY, {name: np.array([value]) for name, value in row.items()})
    planted = prepare(STUDY, {name: np.insert(table[name], int(place * rows), row[name]) for name in row})
    assert planted.rows == without.rows + 1
    for question in questions_for(planted, epsilon):
        change = exact_sums(planted.add_up, question) - exact_sums(without.add_up, question)
        assert squared_length(change) <= int(SENSITIVITY) ** 2
        assert np.array_equal(change, exact_sums(alone.add_up, question))


def test_no_bit_of_a_rows_vectors_depends_on_the_rows_beside_it():
    prepared = prepare(STUDY, table_of(67))
    (block,) = prepared.data.map(prepared.columns.block)
    for question in questions_for(prepared, 1000):
        together = question(block)
        for piece in (slice(0, 1), slice(1, None), slice(60, 63)):
            for apart, whole in zip(question(block[:, piece].copy()), together, strict=True):
                assert np.array_equal(apart, whole[:, piece])


@settings(max_examples=200)
@given(st.lists(st.floats(), min_size=1, max_size=20), st.lists(st.floats(), min_size=1, max_size=20))
def test_the_bound_holds_whatever_a_question_computes(a, b):
    sums = exact_sums(lambda work: work(None), lambda _: (np.c_[a], np.c_[b]))
    assert squared_length(sums) <= int(SENSITIVITY) ** 2


def test_a_long_row_reaches_the_bound_and_rounding_never_passes_it():
    for vector in np.random.default_rng(0).normal(0, 100, (300, 7, 1)):
        sums = exact_sums(lambda work: work(None), lambda _, vector=vector: (vector, vector))
        assert 0.999 * GRID**4 < squared_length(sums) <= GRID**4


def test_sums_past_int64_saturate_instead_of_wrapping():
    rows = 1 << 40
    sums = exact_sums(lambda work: work(None) * rows, lambda _: (np.c_[[0.6, -0.6]], np.ones((1, 1))))
    assert sums.ravel().tolist() == [2**63 - 1, 1 - 2**63]
    noisy = Curator(None, 1).add_noise(sums, SENSITIVITY)
    assert noisy == pytest.approx(sums, rel=1e-6)


@pytest.mark.parametrize(("rows", "epsilon", "asked"), [(0, 1, 31), (600, 4, 40), (3000, 8, 40)])
def test_opendps_own_maps_add_up_to_the_claim(monkeypatch, rows, epsilon, asked):
    used = []

    def noted(scale):
        used.append(gaussian(scale))
        return used[-1]

    monkeypatch.setattr(curator_module, "gaussian", noted)
    prepared, budget = prepare(STUDY, table_of(rows)), Budget.of(epsilon)
    estimate(prepared.columns, Curator(prepared.add_up, budget.rho))
    assert len(used) == asked
    assert 0.999999 * budget.rho < sum(Fraction(each.map(SENSITIVITY)) for each in used) <= budget.rho
    profile = dp.c.make_zCDP_to_approxDP(dp.c.make_composition(used)).map(SENSITIVITY)
    assert 0.9999 * epsilon < profile.epsilon(budget.delta) <= epsilon


def test_an_answer_has_the_noise_that_its_shares_pay_for():
    zeros = np.zeros((50, 1))
    answer = Curator(lambda work: work(None), rho=0.02).ask(lambda _: (zeros, zeros), SHARES // 4)
    assert answer.std() == pytest.approx((2 * 0.005) ** -0.5, rel=0.1)  # seven standard errors


def test_the_curator_answers_nothing_past_its_budget():
    curator, one = Curator(lambda work: work(None), rho=1), np.ones((1, 1))
    curator.ask(lambda _: (one, one), SHARES)
    with pytest.raises(RuntimeError, match="more than its privacy budget"):
        curator.ask(lambda _: (one, one), 1)
