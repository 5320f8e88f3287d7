import json
import re

import polars as pl
import pytest

from support.commands import invoke
from support.network import Target
from support.processes import run
from support.site import Site
from transsmap.model import load_model


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path / "target")


def test_a_fit_borrows_from_a_real_agent_until_it_withdraws(target, tmp_path):
    site = Site(tmp_path)
    (target.folder / "mn.token").write_text(site.run("token", "NY") + "\n")
    agent = {"url": f"http://127.0.0.1:{site.port}", "token_file": "mn.token"}
    target.set_config(sources={"MN": agent, "KY": {"file": "ky.json"}, "MS": {"file": "lost.json"}}, retries=0)
    out, report = tmp_path / "model.json", tmp_path / "report.html"
    with site.serving():
        done = run("fit", target.config, "--out", out, "--report", report, "--json")
        site.run("withdraw")
        after = invoke("fit", target.config, "--json")
    result, model = json.loads(done.stdout), load_model(out)
    assert list(result["weights"]) == ["target", "MN", "KY"]
    assert (result["weights"], result["coefficients"]) == (model.weights, model.coefficients)
    assert result["verdict"]["word"] == model.evidence.verdict.word
    assert f"Warning: MS is left out. {result['left_out']['MS']}" in done.stderr
    assert "MN" in report.read_text()
    assert "withdrawn" in json.loads(after.out)["left_out"]["MN"]
    assert "Warning: MN is left out" in after.err


def test_options_outrank_the_config_and_the_summary_is_printed(target, tmp_path):
    target.set_config(method="paper", seed=4)
    target.rows.head(60).with_columns(part=pl.int_range(60) % 3).write_parquet(tmp_path / "other.parquet")
    for folds, expected in {"3": 3, "loo": "loo", "part": "part"}.items():
        options = ["--data", tmp_path / "other.parquet", "--method", "refit", "--folds", folds]
        result = invoke("fit", target.config, "--out", tmp_path / "model.json", *options)
        model = load_model(tmp_path / "model.json")
        assert (model.rows, model.method, model.folds, model.seed) == (60, "refit", expected, 4)
        assert result.out.strip() == str(model).strip()


@pytest.mark.parametrize("name", ["rows.csv", "study.toml", "coordinator.toml", "ky.json", "link"])
@pytest.mark.parametrize("option", ["--out", "--report"])
def test_an_output_never_overwrites_an_input(target, option, name):
    (target.folder / "link").symlink_to("rows.csv")
    before = (target.folder / name).read_bytes()
    assert "would overwrite" in invoke("fit", target.config, option, target.folder / name).err
    assert (target.folder / name).read_bytes() == before


def test_an_output_never_overwrites_the_database(target):
    (database := target.folder / "rows.db").touch()
    target.config.write_text(f'study = "study.toml"\ndatabase = "sqlite:///{database}"\nquery = "select 1"')
    assert "would overwrite" in invoke("fit", target.config, "--out", database).err


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--method", "best"], "method"), (["--folds", "1"], "folds"), (["--out", "no/where.json"], "no folder")],
)
def test_a_bad_option_fails_before_any_source_is_asked(target, options, message):
    assert message in invoke("fit", target.config, *options).err
    assert not (target.folder / "state").exists()


def test_a_fit_with_sources_asks_for_the_targets_own_name(target):
    assert "'site' is not set" in invoke("fit", target.config).err
    target.set_config(site="NY")
    assert "'site'" not in invoke("fit", target.config).err


def test_a_wild_values_column_is_in_the_summary(target):
    wild = pl.when(pl.int_range(pl.len()) == 5).then(5000.0).otherwise("x")
    target.rows.with_columns(x=wild).write_csv(target.folder / "rows.csv")
    study = target.folder / "study.toml"
    study.write_text(re.sub(r"range = \[[^]]*\]", "", study.read_text()))  # a range would confirm the value
    assert json.loads(invoke("fit", target.config, "--json").out)["wild"] == ["x"]


def test_a_paper_alone_is_borrowed_from_and_kept_in_the_model(target, tmp_path):
    (target.folder / "lee.toml").write_text(
        'name = "Lee"\ncitation = "Lee <et al.> 1995"\nscale = "coefficient"\n[effects]\n'
        '"ward[c]" = 1.0\nx = { value = 10, per = 10, low = 9.5, high = 10.5 }\n'
    )
    target.set_config(site="NY", sources={"Lee 1995": {"published": "lee.toml"}})
    out, report = tmp_path / "model.json", tmp_path / "report.html"
    result = json.loads(invoke("fit", target.config, "--out", out, "--report", report, "--json").out)
    assert (list(result["weights"]), result["left_out"]) == (["target", "Lee 1995"], {})
    assert [paper["citation"] for paper in result["papers"]] == [load_model(out).papers[0].citation]
    assert "Lee &lt;et al.&gt; 1995" in report.read_text()
