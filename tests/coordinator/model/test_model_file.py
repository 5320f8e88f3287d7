import json
import pickle
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import LINEAR, rows, sources, study, with_cell
from transsmap_coordinator.report import render_report
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.markdown import as_markdown

FORMAT_1 = Path(__file__).parents[1] / "format_1_models"
FORMAT_2 = Path(__file__).parent / "format_2"
EXPECTED = json.loads((FORMAT_1 / "expected.txt").read_text())
NEW = rows(30, seed=999)


@pytest.fixture(scope="module")
def model():
    return transsmap.fit(study(smooth={"z": {}}), rows(), sources(study()))


def numbers_in(content):
    if isinstance(content, dict | list):
        parts = content.values() if isinstance(content, dict) else content
        return [number for part in parts for number in numbers_in(part)]
    return [content] if isinstance(content, float | int) else []


def holds_any(fitted, secrets):
    stored = np.array(numbers_in(json.loads(fitted.to_json())), float)
    return np.isclose(stored[:, None], secrets, rtol=1e-9, atol=0).any()


def test_a_saved_model_is_private_and_predicts_exactly_as_a_fresh_one(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = transsmap.load_model(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(NEW), model.predict(NEW))
    assert np.array_equal(loaded.predict_interval(NEW), model.predict_interval(NEW))
    assert (loaded.weights, loaded.coefficients, str(loaded)) == (model.weights, model.coefficients, str(model))
    assert loaded.to_json() == model.to_json()
    assert stat.S_IMODE((tmp_path / "model.json").stat().st_mode) == 0o600


def test_a_pickle_is_the_file_and_does_not_grow_with_the_rows():
    fresh = transsmap.fit(study(), rows(400))
    assert fresh.to_json().encode() in pickle.dumps(fresh)
    assert len(pickle.dumps(transsmap.fit(study(), rows(4000)))) < 1.2 * len(pickle.dumps(fresh))


def test_a_file_holds_its_counts_and_what_a_gap_adds_unrounded():
    table = with_cell(with_cell(rows(200), "x1", [0, 1], None), "y", [2, 3, 4], None)
    fitted = transsmap.Model.from_json(transsmap.fit(study(impute=True), table).to_json())
    assert (fitted.record.incomplete, fitted.evidence.counts.filled) == (3, 2)
    predictor, mean = fitted.record.predictor, table.drop_nulls("y")["x2"].mean()
    assert predictor.centres["x2"] + predictor.gaps["x2"] / predictor.coefficients["x2"] == pytest.approx(mean)


@pytest.mark.parametrize("family", ["gaussian", "cox"])
def test_under_auto_a_file_holds_nobodys_predictor(family):
    table = rows(200, family=family).with_columns(age=pl.col("z") * 60 + 20)
    declared = study(family, LINEAR | {"x2": {"knots": [0]}}, {"z": {}, "age": {"df": 5, "transform": "log"}})
    values = table.select(pl.exclude("y", "ward", "days"), logged=pl.col("age").log()).to_numpy().ravel()
    assert not holds_any(transsmap.fit(declared, table), values)
    assert holds_any(transsmap.fit(declared, table, method="refit"), values)


def test_no_flipped_bit_changes_a_model_unnoticed(model):
    text, rng = model.to_json(), np.random.default_rng(0)
    for at, bit in zip(rng.integers(len(text), size=400), rng.integers(8, size=400), strict=True):
        damaged = bytearray(text.encode())
        damaged[at] ^= 1 << int(bit)
        try:
            loaded = transsmap.Model.from_json(bytes(damaged))
        except transsmap.StorageError:
            continue
        assert loaded.to_json() == text


def test_other_spaces_and_line_ends_are_no_damage(model):
    text = model.to_json()
    for saved in (json.dumps(json.loads(text), indent=4), text.replace("\n", "\r\n"), text.encode("utf-8-sig")):
        assert transsmap.Model.from_json(saved).to_json() == text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.update(format=4), "newer than 3. Upgrade"),
        (lambda file: file.update(format=1), "damaged"),
        (lambda file: file.pop("checksum"), "damaged"),
        (lambda file: file["model"]["predictor"]["coefficients"].update(x1=1.0), "checksum does not match"),
    ],
)
def test_a_changed_or_newer_file_is_refused(model, spoil, message):
    file = json.loads(model.to_json())
    spoil(file)
    with pytest.raises(transsmap.StorageError, match=message):
        transsmap.Model.from_json(json.dumps(file))


@pytest.mark.parametrize("text", ["", "[]", "3", '{"format": "2"}', "[" * 100_000, b"\xff\xfe\x00"], ids=range(6))
def test_another_file_is_not_a_model(text):
    with pytest.raises(transsmap.StorageError, match="not a transsmap model"):
        transsmap.Model.from_json(text)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_format_1_model_opens_whole_and_predicts_the_same(name, tmp_path):
    old, expected = json.loads((FORMAT_1 / f"{name}.json").read_text())["model"], EXPECTED[name]
    opened = transsmap.load_model(FORMAT_1 / f"{name}.json")
    for each in (opened, transsmap.Model.from_json(opened.to_json())):
        level = 0.8 if "lower" in expected else None
        found = each.predict_details(FORMAT_1 / "new.csv", kind="mean", impute=True, level=level)
        arrays = {"median": each.predict(FORMAT_1 / "new.csv"), "mean": found.values}
        for key, values in (arrays | ({"lower": found.lower, "upper": found.upper} if level else {})).items():
            np.testing.assert_allclose(values, expected[key], rtol=1e-12, atol=1e-13)
        assert (found.outside.tolist(), each.evidence.verdict.word) == (expected["outside"], expected["verdict"])
        assert (each.weights, each.coefficients) == (old["weights"], old["predictor"]["coefficients"])
        assert [release.site for release in each.releases] == ["s1", "s2"] and each.yes_no == ("smoker",)
    opened.report(tmp_path / "report.html")
    assert "Borrowing" in str(opened) and opened.explain(FORMAT_1 / "new.csv").height == 8


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.pop("evidence"),
        lambda file: file["model"]["predictor"]["coefficients"].pop("x"),
        lambda file: file["model"]["predictor"]["curves"]["age"]["knots"].pop(),
    ],
)
def test_a_format_1_file_with_a_part_missing_is_refused(spoil):
    file = json.loads((FORMAT_1 / "gaussian.json").read_text())
    spoil(file)
    with pytest.raises(transsmap.StorageError, match="damaged"):
        transsmap.Model.from_json(json.dumps(file))


@pytest.mark.parametrize("name", json.loads((FORMAT_2 / "expected.txt").read_text()))
def test_a_format_2_model_predicts_the_same_and_says_that_its_evidence_is_blurred(name):
    expected = json.loads((FORMAT_2 / "expected.txt").read_text())[name]
    opened = transsmap.load_model(FORMAT_2 / f"{name}.json")
    for each in (opened, transsmap.Model.from_json(opened.to_json())):
        found = each.predict_details(FORMAT_2 / "new.csv", kind="mean", impute=True, **expected["options"])
        arrays = {"mean": found.values, "lower": found.lower, "upper": found.upper}
        for key in arrays.keys() & expected.keys():
            np.testing.assert_allclose(arrays[key], expected[key], rtol=1e-12)
        assert (found.outside.tolist(), each.evidence.verdict.word) == (expected["outside"], expected["verdict"])
        pages = render_report(each), as_markdown(Edition(each)), " ".join(str(each).split())
        assert all("Fit it again for exact figures" in page for page in pages)


def test_a_format_1_model_says_that_it_has_no_interval_for_a_risk():
    with pytest.raises(transsmap.ConfigError, match="Fit the model again"):
        transsmap.load_model(FORMAT_1 / "binomial.json").predict_interval(FORMAT_1 / "new.csv")
