import pytest

from support import simulated
from transsmap import ConfigError, Study, StudyError

TEXT = """name = "depth"
[outcome]
column = "y"
[linear]
group = { levels = ["C", "T", "P"] }
weight = { unit = "kg", range = [30, 250] }
"group:weight" = {}
[smooth]
age = {}
"""


def load(tmp_path, text=TEXT, encoding="utf-8"):
    (tmp_path / "study.toml").write_bytes(text.encode(encoding))
    return Study.load(tmp_path / "study.toml")


def test_coefficients_are_named_by_column_and_level(tmp_path):
    names = [term.name for term in load(tmp_path).coefficients]
    assert names == ["group[T]", "group[P]", "weight", "group[T]:weight", "group[P]:weight"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("unit", "units", "linear.weight: unknown key 'units'. Did you mean 'unit'"),
        ('column = "y"', "", "'outcome.column' is missing"),
        ('"y"', '"y"\nfamily = "normal"', "outcome: 'family' is one of gaussian"),
        ('"y"', '"y"\nexposure = "days"', "'exposure' is for family = \"poisson\""),
        ('"C", "T", "P"', '"C"', "linear.group: 'levels' needs at least two"),
        ('"P"', '"t"', "'T' and 't', which differ only in case"),
        ("30, 250", "250, 30", "linear.weight: 'range' must be"),
        ("age = {}", "age = { df = 2 }", "smooth.age: 'df' must be at least 'degree'"),
        ("age = {}", "weight = {}", "lists 'weight' twice"),
        ("group:weight", "group:wieght", "'wieght' is not listed in .linear.. Did you mean 'weight'"),
        ("group:weight", "group:weight:age", "an interaction is two columns"),
        ('name = "depth"', 'name = "dep\u200bth"', "name: a name is one line, without tabs or invisible"),
        ('name = "depth"', "name = depth", "not valid TOML.*line 1"),
        ('name = "depth"', "name = " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(14),
)
def test_an_error_names_the_key(tmp_path, old, new, message):
    with pytest.raises(StudyError, match=message):
        load(tmp_path, TEXT.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("30, 250", "0, 500", True),
        ("age = {}", "bmi = { df = 4 }", True),
        ('"depth"', '"renamed"', True),
        ('"T", "P"', '"P", "T"', True),
        ("group:weight", "weight:group", True),
        ('"C", "T"', '"T", "C"', False),
        ('"kg"', '"lb"', False),
        ('"kg"', '"kg", transform = "log"', False),
        ('"y"', '"y"\ntransform = "log"', False),
        ('"group:weight" = {}', "", False),
    ],
)
def test_the_fingerprint_follows_the_meaning_of_the_coefficients(tmp_path, old, new, same):
    assert (load(tmp_path).fingerprint == load(tmp_path, TEXT.replace(old, new)).fingerprint) == same


def test_an_absent_column_takes_its_interactions_along_and_leaves_the_fingerprint(tmp_path):
    study = load(tmp_path)
    local = study.without(["weight"])
    assert [term.name for term in local.coefficients] == ["group[T]", "group[P]"]
    assert local.fingerprint == study.fingerprint
    with pytest.raises(ConfigError, match="Did you mean 'weight'"):
        study.without(["wieght"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_study_saved_on_windows_is_the_same_study(tmp_path, encoding):
    text = TEXT.replace('"P"', '"São Paulo"')
    assert load(tmp_path, text.replace("\n", "\r\n"), encoding) == load(tmp_path, text)


def test_the_lasso_is_refused_for_other_families():
    with pytest.raises(StudyError, match="gaussian"):
        simulated.study("binomial", penalty="lasso")


FIGURES = {
    "name": "stroke",
    "baseline": "shared",
    "outcome": {"column": "poor", "family": "binomial", "levels": ["no", "yes"], "mean": 0.6, "label": "Poor outcome"},
    "linear": {
        "age": {"knots": [65], "mean": 71, "sd": 12, "label": "Age", "help": "At admission."},
        "sex": {"levels": ["M", "F"], "shares": [11, 9], "level_labels": {"F": "Female"}},
        "smoker": {"mean": 0.2},
        "sex:smoker": {},
    },
}


def test_figures_and_labels_stay_outside_the_fingerprint():
    study = Study.from_dict(FIGURES)
    outcome = {"column": "poor", "family": "binomial", "levels": ["no", "yes"]}
    linear = {"age": {"knots": [65]}, "sex": {"levels": ["M", "F"]}, "smoker": {}, "sex:smoker": {}}
    bare = Study.from_dict({"name": "stroke", "outcome": outcome, "linear": linear})
    assert (study.fingerprint, study.meanings) == (bare.fingerprint, bare.meanings)
    assert (study.lacks_figures, bare.without("age").lacks_figures) == ((), ("poor", "sex", "smoker"))
    assert study.linear["sex"].proportions == (0.55, 0.45)
    assert study.linear["smoker"].moments == pytest.approx((0.2, 0.4))
    assert [study.label("poor"), study.label("sex"), study.label("sex", "F")] == ["Poor outcome", "sex", "Female"]


@pytest.mark.parametrize(
    "outcome",
    [
        {"family": "cox", "time": "days", "times": [30, 90], "risks": [0.1, 0.1]},
        {"family": "poisson", "exposure": "days", "mean": 3, "typical_exposure": 365},
    ],
)
def test_an_outcomes_own_figures_survive_a_copy_of_the_study(outcome):
    study = Study.from_dict(FIGURES | {"outcome": {"column": "y", **outcome}})
    assert study.without("age").outcome == Study.model_validate_json(study.model_dump_json()).outcome == study.outcome


@pytest.mark.parametrize(
    ("part", "keys", "message"),
    [
        ("linear", {"age": {"mean": 71}}, "'mean' needs 'sd'"),
        ("linear", {"age": {"sd": 12}}, "'sd' needs 'mean'"),
        ("linear", {"age": {}}, "needs rough figures, and there are none for 'age'.*--complete"),
        ("linear", {"sex": {"levels": ["M", "F"], "shares": [1]}}, "one number for each"),
        ("linear", {"sex": {"levels": ["M", "F"], "mean": 0.5}}, "takes 'shares'"),
        ("linear", {"sex": {"levels": ["M", "F"], "level_labels": {"X": "Other"}}}, "'X' has a label"),
        ("outcome", {"column": "y", "family": "binomial", "mean": 60}, "between 0 and 1"),
        ("outcome", {"column": "y", "family": "cox", "time": "t", "times": [1]}, "one risk for each time"),
        ("outcome", {"column": "y", "family": "cox", "time": "t", "times": [1, 2], "risks": [0.3, 0.2]}, "never fall"),
        ("outcome", {"column": "y", "times": [1]}, "'times' is for family"),
    ],
)
def test_figures_that_cannot_be_right_are_named(part, keys, message):
    with pytest.raises(StudyError, match=message):
        Study.from_dict(FIGURES | {part: keys})
