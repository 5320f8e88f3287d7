from math import log

import numpy as np
import pytest
import tomli_w

from support.network import STUDY, gathered
from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.store import Store
from transsmap_shared.errors import ReleaseError
from transsmap_shared.study import Study

LINEAR = {
    "age": {},
    "sex": {"levels": ["male", "female"]},
    "ward": {"levels": ["a", "b", "c"]},
    "crp": {"transform": "log"},
    "age:sex": {},
}
WIDTH = 3.919928  # 2 * qnorm(0.975)


def study(**outcome):
    outcome = {"column": "y", "family": "binomial"} | outcome
    return Study.from_dict({"name": "s", "outcome": outcome, "linear": LINEAR, "smooth": {"bmi": {}}})


def paper(effects, scale="ratio"):
    return Published.from_dict({"name": "Lee 1995", "scale": scale, "effects": effects})


def known(figures):
    return {name: value for name, value in figures.items() if value is not None}


@pytest.mark.parametrize("outcome", [{}, {"family": "poisson"}, {"family": "gaussian", "transform": "log"}])
def test_ratios_become_coefficients_for_one_unit_and_intervals_become_errors(outcome):
    effects = {
        "Sex[Female]": 1.3,
        "age": {"value": 1.9, "per": 10, "low": 1.8, "high": 2.0},
        "crp": {"value": 1.5, "times": 2},
        "sex[female]:age": {"value": 1.1, "per": -5},
    }
    coefficients, errors = paper(effects).on_scale_of(study(**outcome))
    assert list(coefficients) == list(errors) == [each.name for each in study().shared_coefficients]
    assert known(coefficients) == pytest.approx(
        {"age": log(1.9) / 10, "sex[female]": log(1.3), "crp": log(1.5) / log(2), "age:sex[female]": -log(1.1) / 5}
    )
    assert known(errors) == pytest.approx({"age": log(2.0 / 1.8) / WIDTH / 10})


def test_coefficients_are_taken_as_they_are_and_a_closed_interval_gives_no_error():
    effects = {"age": {"value": -2, "low": -3, "high": -1}, "crp": {"value": 0.1, "low": 0.1, "high": 0.1}}
    coefficients, errors = paper(effects, "coefficient").on_scale_of(study(family="gaussian"))
    assert (known(coefficients), known(errors)) == ({"age": -2, "crp": 0.1}, pytest.approx({"age": 2 / WIDTH}))


@pytest.mark.parametrize(
    ("effects", "ratios"),
    [
        ({"sex[male]": 2.0}, {"sex[female]": 0.5}),
        ({"ward[a]": 2.0, "ward[b]": 3.0}, {"ward[b]": 1.5, "ward[c]": 0.5}),
        ({"ward[a]": 2.0, "ward[b]": 1.0}, {"ward[b]": 0.5}),
        ({"ward[a]": 1.0, "ward[b]": 3.0}, {"ward[b]": 3.0}),
    ],
)
def test_a_paper_may_compare_with_another_level_than_the_study(effects, ratios):
    coefficients, _ = paper(effects).on_scale_of(study())
    assert known(coefficients) == pytest.approx({name: log(ratio) for name, ratio in ratios.items()})


@pytest.mark.parametrize(
    ("effects", "scale", "message"),
    [
        ({"agee": 1.1}, "ratio", "'agee' is not a shared term of the study. Did you mean 'age'"),
        ({"sex": 1.1}, "ratio", r"one of its levels: sex\[male\], sex\[female\]"),
        ({"bmi": 1.1}, "ratio", r"Only columns in \[linear\]"),
        ({"(Intercept)": 0.1}, "ratio", "intercept is never borrowed"),
        ({"ward[a]": 2.0}, "ratio", r"Add the level that the paper compares it with"),
        ({"age": 1.1, "AGE": 1.2}, "ratio", "twice"),
        ({"age": -0.3}, "ratio", 'effects.age: a ratio must be above zero.*scale = "coefficient"'),
        ({"age": {"value": 0.2, "low": -0.1, "high": 0.5}}, "ratio", "above zero"),
        ({"age": {"value": 2.1, "low": 1.2, "high": 3.7}}, "coefficient", 'set scale = "ratio"'),
        ({"age": {"value": 0.52, "low": 0.11, "high": 0.93}}, "ratio", 'set scale = "coefficient"'),
        ({"age": 1.1}, "odds", "scale: .*'ratio' or 'coefficient'"),
        ({"age": {"value": 1.1, "low": 1.2, "high": 1.3}}, "ratio", "must lie between"),
        ({"age": {"value": 1.1, "low": 1.0}}, "ratio", "both 'low' and 'high'"),
        ({"age": {"value": 1.1, "per": 0}}, "ratio", "cannot be 0"),
        ({"age": {"value": 1.1, "times": 2}}, "ratio", "Use 'per'"),
        ({"crp": {"value": 1.1, "per": 10}}, "ratio", "times = 2"),
        ({"sex[female]": {"value": 1.1, "per": 10}}, "ratio", "has no units"),
        ({"age": "1,1"}, "ratio", "effects.age.*number"),
        ({"age": float("nan")}, "ratio", "finite"),
        ({}, "ratio", "effects"),
    ],
)
def test_a_slip_in_typing_is_named(effects, scale, message):
    with pytest.raises(ReleaseError, match=message):
        paper(effects, scale).on_scale_of(study())


def test_a_plain_outcome_has_no_ratios():
    with pytest.raises(ReleaseError, match='scale = "coefficient"'):
        paper({"age": 1.1}).on_scale_of(study(family="gaussian"))


@pytest.mark.parametrize("digits", [1, 2, 3])
def test_rounding_never_makes_an_honest_interval_look_like_the_other_scales(digits):
    random = np.random.default_rng(digits)
    for centre, error in zip(random.normal(0.5, 1, 500), random.lognormal(-1.5, 1, 500), strict=True):
        ends = centre + 1.96 * error * np.array([0, -1, 1])
        for scale, printed in {"coefficient": ends.round(digits), "ratio": np.exp(ends).round(digits)}.items():
            if scale == "coefficient" or printed.min() > 0:
                paper({"age": dict(zip(["value", "low", "high"], printed.tolist(), strict=True))}, scale)


def test_a_paper_arrives_in_memory_or_as_a_file_and_goes_by_the_name_it_is_listed_under(tmp_path):
    typed = {"name": "Lee 1995", "citation": "Circulation 91", "scale": "coefficient", "effects": {"x": 0.9}}
    (tmp_path / "lee.toml").write_text(tomli_w.dumps(typed))
    misspelt = Published.from_dict(typed | {"name": "slip", "effects": {"xx": 1.0}})
    found = gathered(tmp_path / "lee.toml", Source(published=tmp_path / "lee.toml", name="Lee"), misspelt)
    assert [(each.site, each.provenance.name) for each in found.sources] == [("Lee 1995", "Lee 1995"), ("Lee", "Lee")]
    assert found.sources[0].coefficients == {"x": 0.9, "ward[b]": None, "ward[c]": None}
    assert "Did you mean 'x'" in found.left_out["slip"]
    assert Published.model_validate_json(misspelt.model_dump_json()) == misspelt


def test_a_networks_paper_is_used_and_not_taken_for_a_listed_source_of_its_name(tmp_path):
    store, lee = Store(tmp_path).sources, {"name": "Lee", "scale": "coefficient", "effects": {"x": 0.9}}
    found = gathered(Source(file=tmp_path / "lost.json", name="Lee"), network=[Published.from_dict(lee)], store=store)
    assert [each.site for each in found.sources] == ["Lee"]
    assert store.memories(STUDY.name)["lee"].problem == found.left_out["Lee (2)"]


def test_one_slope_serves_every_stretch_of_a_curve_that_has_none_of_its_own():
    outcome = {"column": "died", "family": "cox", "time": "days"}
    curved = Study.from_dict({"name": "s", "outcome": outcome, "linear": {"age": {"knots": [50, 70]}}})
    effects = {"age": {"value": 1.9, "per": 10, "low": 1.8, "high": 2.0}, "age[above 70]": 1.1}
    coefficients, errors = paper(effects).on_scale_of(curved)
    assert list(coefficients.values()) == pytest.approx([log(1.9) / 10, log(1.9) / 10, log(1.1)])
    assert list(known(errors)) == ["age[below 50]", "age[50 to 70]"]
