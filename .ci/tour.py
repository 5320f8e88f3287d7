"""Uses every library once, and needs none but pytest. `make compat` runs it on the oldest and newest versions."""

import sqlite3
from contextlib import closing

import dask.dataframe
import polars as pl
import pyreadstat
import pytest
from distributed import Client
from sklearn.model_selection import cross_val_score

import transsmap
from support.commands import invoke
from support.network import Target
from support.processes import run
from support.service import served
from support.site import ROUTE, STUDY, Site, bearer, make_rows
from transsmap.cli import COMMANDS
from transsmap.sklearn import TranssmapRegressor
from transsmap_shared.service.tls import client_context

ROWS = make_rows(300).drop("person")


def succeeds(*arguments):
    result = invoke(*arguments)
    assert result.code == 0, result.err
    return result.out


def coefficients(table, **keys):
    return transsmap.fit(transsmap.Study.from_dict(STUDY | keys), table).coefficients


def test_the_demo(tmp_path):
    assert "Borrowing" in run("demo", cwd=tmp_path).stdout
    assert 'id="verdict"' in (tmp_path / "transsmap-demo-houses.html").read_text(encoding="utf-8")


def test_the_command_line():
    assert run("--version").stdout
    for name in [*COMMANDS, "agent", "coordinator"]:
        assert "Usage" in succeeds(name, "--help")


def test_a_source(tmp_path):
    site = Site(tmp_path)
    succeeds("init", tmp_path / "rows.csv", "--outcome", "y")
    succeeds("check", tmp_path / "study.toml", tmp_path / "rows.csv", "--plot", tmp_path / "plot.png")
    succeeds("certs", tmp_path, "mn")
    site.set_config({"epsilon": 1}, tls={"cert": "mn.crt", "key": "mn.key"})
    with site.serving("https", client_context(tmp_path / "ca.crt")) as (_, client):
        assert client.get(ROUTE, headers=bearer(site.run("token", "KY"))).json()["privacy"]["epsilon"] == 1
    site.run("backup", tmp_path / "backup")
    site.state.unlink()
    site.run("restore", tmp_path / "backup")
    succeeds("doctor", site.config)


def test_a_target(tmp_path):
    target, model = Target(tmp_path), tmp_path / "model.json"
    succeeds("fit", target.config, "--out", model, "--report", tmp_path / "report.html")
    succeeds("predict", model, tmp_path / "rows.csv", "--interval", 0.9, "--out", tmp_path / "predicted.xlsx")
    succeeds("validate", model, tmp_path / "rows.csv")
    succeeds("export", model, "--to", "xlsx", "--out", tmp_path / "model.xlsx")
    with served(target) as service:
        client, path = service.analyst, f"/v1/models/{service.fit()}"
        assert client.post(f"{path}/predictions", json={"rows": ROWS.head(1).to_dicts()}).json()["predictions"][0]
        for page in ("/", "/docs", "/openapi.json", "/metrics", f"{path}/report"):
            assert client.get(page, follow_redirects=True).status_code == 200
        assert client.post("/sign-in", data={"token": "wrong"}).is_client_error


def test_every_kind_of_table(tmp_path):
    ROWS.write_csv(tmp_path / "rows.csv")
    (tmp_path / "wide.csv").write_text((tmp_path / "rows.csv").read_text(), encoding="utf-16")
    ROWS.write_excel(tmp_path / "rows.xlsx")
    ROWS.write_parquet(tmp_path / "rows.parquet")
    pyreadstat.write_sav(ROWS.to_pandas().astype({"ward": object}), str(tmp_path / "rows.sav"))
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        ROWS.to_pandas().to_sql("visits", db, index=False)
    tables = [*tmp_path.glob("*.*"), transsmap.Table(f"sqlite:///{tmp_path}/db", query="select * from visits")]
    with Client(processes=False, n_workers=1, dashboard_address=None):
        for table in [*tables, ROWS.to_pandas(), dask.dataframe.from_pandas(ROWS.to_pandas(), npartitions=2)]:
            assert coefficients(table) == pytest.approx(coefficients(ROWS))
    (tmp_path / "rows.sav").write_text("damaged")
    with pytest.raises(transsmap.TableError):
        coefficients(tmp_path / "rows.sav")


def test_scikit_learn():
    assert coefficients(ROWS, penalty="lasso")["x"] == pytest.approx(1, abs=0.3)
    estimator = TranssmapRegressor(transsmap.Study.from_dict(STUDY))
    assert cross_val_score(estimator, ROWS.select(pl.exclude("y")), ROWS["y"], cv=2, error_score="raise").min() > 0.3
