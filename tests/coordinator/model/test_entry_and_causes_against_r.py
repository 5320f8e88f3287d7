"""Late entry, start-stop rows and competing causes, with tied times, against R. See tests/reference/times/make.R."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import REFERENCE, study
from transsmap_coordinator.validation.recalibration import calibration_slope
from transsmap_coordinator.validation.rows import NewRows

FOLDER = REFERENCE / "times"
LINES = [line.split() for line in (FOLDER / "figures.txt").read_text().splitlines()]
R = {(case, name): list(map(float, values)) for case, name, *values in LINES}
CASES = pytest.mark.parametrize("case", dict.fromkeys(case for case, _ in R))
AT = 20


@cache
def fitted(case):
    rows = pl.read_csv(FOLDER / "rows.csv").filter(form="split" if "split" in case else "whole")
    outcome = {"column": "status", "time": "weeks"} | ({} if case == "competing" else {"entry": "entered"})
    if "competing" in case:
        outcome["competing"] = [2]
    else:
        rows = rows.with_columns(pl.col("status") % 2)
    declared = study("cox", {"x1": {}, "x2": {}}, {}, outcome, id="id")
    return transsmap.fit(declared, rows.filter(part="fit"), method="refit"), rows.filter(part="new")


@CASES
def test_coefficients_and_risks(case):
    model, new = fitted(case)
    assert list(model.coefficients.values()) == pytest.approx(R[case, "coefficients"], abs=1e-7)
    assert model.predict(new[:4].drop("entered"), at=AT) == pytest.approx(R[case, "risks"], abs=1e-7)
    if model.study.outcome.entry:
        later = new[:4].with_columns(entered=5)
        assert model.predict(later, at=AT) == pytest.approx(R[case, "risks_from_5"], abs=1e-7)


@CASES
def test_each_figure_of_a_validation(case):
    model, new = fitted(case)
    found = model.validate(new, at=AT, threshold=0.3)
    assert found.observed_mean == pytest.approx(R[case, "observed"][0], abs=1e-8)
    assert found.concordance.value == pytest.approx(R[case, "concordance"][0], abs=1e-8)
    assert found.calibration_slope.value == pytest.approx(R[case, "slope"][0], abs=1e-6)
    assert [found.brier.value] == pytest.approx(R[case, "brier"], abs=1e-7)
    assert [found.sensitivity.value] == pytest.approx(R[case, "sensitivity"], abs=1e-7)
    assert [each.model for each in found.decision_curve if each.threshold == 0.3] == pytest.approx(
        R[case, "net_benefit"], abs=1e-7
    )


@CASES
def test_standard_errors_are_rs_by_person(case):
    model, new = fitted(case)
    ours = NewRows.read(model, new, None, AT).ours
    figures = {
        "observed": ours.observed,
        "concordance": ours.concordance,
        "slope": calibration_slope(ours, 0 * ours.eta),
    }
    for name, figure in figures.items():
        assert figure.error * np.sqrt(249 / 250) == pytest.approx(R[case, name][1], rel=1e-4), name
