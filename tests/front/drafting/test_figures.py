"""Rough figures are near the truth, and show no extreme and no small count."""

import numpy as np
import pytest
from lifelines import KaplanMeierFitter

from transsmap.drafting.figures import with_figures
from transsmap_shared.study import Study


def drafted(rows, outcome=None, x=None, **keys):
    content = {"name": "s", "outcome": {"column": "y"} | (outcome or {}), "linear": {"x": x or {}}} | keys
    study = Study.from_dict(content)
    n = len(next(iter(rows.values())))
    found = with_figures(study, {"x": np.arange(n) / 7, "y": np.arange(n) / 3} | rows)
    assert found.fingerprint == study.fingerprint
    return found


def test_figures_are_round_and_on_the_modelled_scale():
    random = np.random.default_rng(0)
    rows = {"y": random.normal(71, 12.4, 5000), "x": random.lognormal(3.1, 0.52, 5000)}
    study = drafted(rows, x={"transform": "log"})
    assert (study.outcome.moments, study.linear["x"].moments) in [((mean, 12), (3.1, 0.5)) for mean in (70, 72)]


def test_figures_that_the_study_has_are_kept():
    study = drafted({"x": np.arange(100) % 4 // 3}, outcome={"mean": 3, "sd": 1})
    assert (study.outcome.moments, study.linear["x"].mean, study.linear["x"].sd) == ((3, 1), 0.25, None)


@pytest.mark.parametrize("outcome", [{}, {"family": "poisson"}])
def test_two_extreme_people_do_not_show_however_many_rows_they_have(outcome):
    def figures(extreme):
        values = np.concatenate([np.arange(60) % 20, np.full(10, extreme)])
        who = np.concatenate([np.arange(60), [60, 61] * 5])
        return drafted({"x": values, "y": values, "who": who}, outcome, id="who").model_dump()

    assert figures(130) == figures(1_000_003)


@pytest.mark.parametrize("n", [22, 60, 400])
def test_a_small_count_does_not_show(n):
    def figures(count):
        flag, days = (np.arange(n) < count).astype(int), np.arange(n) + 1.5
        studies = [
            drafted({"x": flag, "y": flag}, {"family": "binomial"}, {"levels": [0, 1]}),
            drafted({"x": flag, "y": flag * 4}, {"family": "poisson"}),
            drafted({"y": flag, "days": days}, {"family": "cox", "time": "days"}),
        ]
        return [study.model_dump() for study in studies]

    assert figures(1) == figures(4) == figures(10)


def test_ten_people_get_no_figures():
    assert drafted({"x": np.arange(10.0)}).lacks_figures == ("y", "x")


def test_a_count_is_stated_for_a_typical_exposure():
    random = np.random.default_rng(0)
    days = random.uniform(100, 500, 3000)
    outcome = drafted({"y": random.poisson(days / 2000), "d": days}, {"family": "poisson", "exposure": "d"}).outcome
    assert outcome.mean / outcome.typical_exposure == pytest.approx(1 / 2000, rel=0.2)


@pytest.mark.parametrize(("shape", "scale"), [(1, 500), (0.4, 2e6), (3, 300), (1, 20)])
def test_risks_follow_kaplan_meier(shape, scale):
    random = np.random.default_rng(0)
    due, lost = scale * random.weibull(shape, 4000), random.uniform(0, 1000, 4000)
    days, died = np.minimum(due, lost), due < lost
    outcome = drafted({"y": died, "days": days}, {"family": "cox", "time": "days"}).outcome
    seen = 1 - KaplanMeierFitter().fit(days, died).predict(list(outcome.times))
    assert len(outcome.times) >= 4 and outcome.times[-1] == pytest.approx(np.quantile(days, 0.97), rel=0.1)
    assert outcome.risks == pytest.approx(seen.tolist(), rel=0.2)
