import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

import transsmap
from support.simulated import LINEAR, rows, study
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.markdown import as_markdown

CURVED = LINEAR | {"x2": {"knots": [-0.5, 0.5]}, "dose": {"transform": "log", "unit": "mg"}, "x1:ward": {}}


def section(text, heading):
    """The cells of the first table under a heading."""
    lines = re.search(rf"## {heading}.*?((?:\|[^\n]*\n)+)", text, re.DOTALL)[1].splitlines()[2:]
    return [[cell.strip(" `*") for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.parametrize(
    ("family", "outcome"),
    [
        ("gaussian", {}),
        ("gaussian", {"column": "cost", "transform": "log"}),
        ("binomial", {}),
        ("poisson", {"exposure": "stay"}),
        ("cox", {}),
    ],
)
@pytest.mark.parametrize(("method", "public"), [("auto", False), ("auto", True), ("refit", True)])
def test_a_reader_of_the_equation_gets_the_models_predictions(family, outcome, method, public):
    table = rows(300, family=family).with_columns(cost=pl.col("y").clip(-9, 9).exp(), stay=2.0)
    table = table.with_columns(pl.col("x1") + 2000, dose=np.random.default_rng(1).lognormal(3, 1, 300))
    model = transsmap.fit(study(family, CURVED, {"z": {}}, outcome), table, method=method)
    text, new = as_markdown(Edition(model, public)), table.filter(pl.col("z").is_between(0.2, 0.8))[:20]
    curves = {name: np.array(section(text, f"The curve f.{name}"), float) for name in model.record.predictor.curves}
    intercept = re.search(r"η = (\S+) ", text)[1]
    at, hazard = map(float, section(text, "Baseline")[-1][:2]) if family == "cox" else (None, 0)
    for row, expected in zip(new.iter_rows(named=True), model.predict(new, at=at), strict=True):
        eta = 0 if at else float(intercept)
        for name, pieces in curves.items():
            start, _, *powers = pieces[pieces[:, 0] <= row[name]][-1]
            eta += np.polyval(powers[::-1], row[name] - start)
        for _, value, centre, slope, *_ in section(text, "Equation"):
            value = re.sub(r"is “(\w)”,", r"== '\1'", value.replace("×", "*").replace(" (mg)", ""))
            eta += float(slope) * (eval(value, {"ln": np.log}, row) - float(centre))
        mean = np.exp(eta) * (2 if "ln(stay)" in text else 1)
        formulas = {"binomial": mean / (1 + mean), "cox": 1 - np.exp(-hazard * mean), "poisson": mean}
        assert formulas.get(family, mean if outcome else eta) == pytest.approx(expected, rel=3e-4, abs=3e-4)
    *parts, total = section(text, "Worked example")
    assert sum(float(part[2]) for part in parts) == pytest.approx(float(total[2]), abs=1e-9)
    cells = dict(re.findall(r"(\w+) = ([^, ]+?)(?:, |\.$)", re.search("A made-up patient.*", text)[0]))
    predicted = model.predict({name: [cell] for name, cell in cells.items()}, at=at)[0]
    assert float(
        re.findall(r"\) = (\S+)\.\n|η = (\S+)\.\n", text)[-1][family == "gaussian" and not outcome]
    ) == pytest.approx(predicted, rel=6e-4)
    assert ("Confidential" in text) != public


def test_the_times_that_are_asked_for_are_used():
    model = transsmap.fit(study("cox"), rows(200, family="cox"))
    assert [row[0] for row in section(as_markdown(Edition(model, at=(7, 30.5))), "Baseline")] == ["7", "30.5"]


def test_a_level_of_a_few_people_is_published_as_left_out():
    model = transsmap.fit(study(), rows(203, ward="c" * 3 + "ab" * 100), method="refit")
    text = as_markdown(Edition(model, public=True))
    assert [row[0] for row in section(text, "Equation") if "left out" in row] == ["ward[c]"]
    assert "left out" not in as_markdown(Edition(model)) and "The coefficient ward[c]" in text


def test_names_and_levels_stay_text():
    name, level = "<script>a|b</script> `*x*` [l](http://e.example)", "_b_ | ![i](y)\n# c &amp;"
    table = rows(200).with_columns(pl.col("ward").replace("b", level).alias(name.replace(":", "")))
    declared = study(linear={name.replace(":", ""): {"levels": ["a", level, "c"]}}, name="<b>study")
    page = MarkdownIt("commonmark").enable("table").render(as_markdown(Edition(transsmap.fit(declared, table))))
    tags = {"h1", "h2", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", page)) == tags and "&lt;script&gt;a|b" in page and "&amp;amp;" in page


def test_a_format_1_file_has_its_equation():
    model = transsmap.load_model(Path(__file__).parents[1] / "format_1_models" / "gaussian.json")
    assert float(section(as_markdown(Edition(model)), "Equation")[0][3]) == pytest.approx(model.coefficients["x"])
