import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.small_network import altered, crowded_model, hostile_model, model_of, wide_model
from transsmap_coordinator.report import render_report
from transsmap_coordinator.report.coefficients import ratio
from transsmap_coordinator.report.summary import summarise
from transsmap_shared.wording import WIDTH, number


def after(text, start):
    [line] = [line for line in text.splitlines() if line.startswith(f"{start}  ")]
    return line.removeprefix(start).split()


def test_the_summary_has_the_verdict_weights_coefficients_and_causes():
    model = altered(model_of("binomial"), {"left_out": {"KY": "It refused the token."}})
    text, dose = summarise(model), model.coefficients["dose"]
    assert model.evidence.verdict.sentence in " ".join(text.split())
    for site, weight in model.weights.items():
        assert float(after(text, site)[0]) == pytest.approx(weight, abs=5e-4)
    expected = [
        dose,
        *map(math.exp, [dose, *model.coefficient_intervals(0.95)["dose"]]),
        model.alone.coefficients["dose"],
    ]
    assert [float(each) for each in after(text, "dose") if each != "to"] == pytest.approx(expected, rel=5e-3)
    assert model.evidence.counts.event_words in " ".join(text.split("\n\n")[0].split())
    assert "Left out:\n  KY: It refused the token.\n\nConfidential" in text
    assert text.isascii() and max(map(len, text.splitlines())) <= WIDTH


def test_a_wild_row_is_told_to_the_analyst_and_not_in_the_report():
    model = altered(model_of(), {"wild": ("dose",)})
    assert "wild value in: dose" in summarise(model) and "wild" not in render_report(model)


def test_a_large_model_stays_short_and_says_what_it_leaves_out():
    crowded, wide = summarise(crowded_model()), summarise(wide_model())
    assert len(crowded.splitlines()) < 70 and "(980 more)" in crowded and "and 30 more" in crowded
    assert len(wide.splitlines()) < 70 and "260 more" in wide


def test_no_control_code_reaches_the_terminal():
    assert summarise(hostile_model()).replace("\n", "").isprintable()


@given(st.floats(-1e300, 1e300, allow_subnormal=False))
def test_a_number_keeps_three_figures_and_stays_short(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=5.1e-3, abs=0)
    assert len(number(value)) <= 12


@pytest.mark.parametrize(
    ("coefficient", "written"),
    [(0, "1.00"), (0.693147, "2.00"), (0.00021, "1.00021"), (-0.0092, "0.9908"), (1e12, "> 1e6")],
)
def test_a_ratio_near_one_can_be_told_from_one(coefficient, written):
    assert ratio(coefficient) == written
