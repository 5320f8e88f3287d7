"""A state and a config written for 0.2.0 open whole, and their releases count in the one ledger."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from support.site import Site
from support.states import contents, tamper

OLD = Path(__file__).with_name("format_2")
SEEN = json.loads((OLD / "seen.json").read_text())


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    shutil.copytree(OLD, tmp_path, dirs_exist_ok=True)
    site.state.parent.mkdir()
    shutil.copy(OLD / "agent.sqlite", site.state)
    return site


def add_people(site, count):
    rows = pl.read_csv(site.folder / "rows.csv")
    site.set_rows(rows, rows.head(count).with_columns(pl.col("person") + len(rows)))


def test_the_same_rows_give_the_same_bytes_at_no_cost(site):
    budget = site.run("budget")
    assert {name: site.run("release", "--study", name) + "\n" for name in SEEN["served"]} == SEEN["served"]
    assert site.run("audit", "--json").startswith(SEEN["audit"].strip())
    assert (site.run("key"), site.run("budget")) == (SEEN["key"], budget)
    assert contents(site.state)["history"] == contents(OLD / "agent.sqlite")["history"]


def test_its_audit_log_is_verified_without_migrating_it(site):
    assert site.run("audit", "--json") == SEEN["audit"].strip()
    assert site.state.read_bytes() == (OLD / "agent.sqlite").read_bytes()
    tamper(site.state, "DELETE FROM history")
    assert "disagrees" in site.refused("audit")


def test_a_private_release_counts_its_own_cost_and_any_other_counts_as_one_release_without_a_proof(site):
    blurred, exact, private, total = site.run("budget").split("draws")[1:]
    assert "2\n  spent  ρ = 0.3701" in blurred and "1\n  spent  ρ = 0.1851" in exact
    assert "1\n  spent  ρ = 0.0244" in private and "4\n  spent  ρ = 0.5796" in total
    assert ["no lifetime proof" in each for each in (blurred, exact, private, total)] == [True, True, False, True]


def test_the_old_history_still_knows_its_people_and_the_budget_runs_out(site):
    add_people(site, 49)
    assert "49 are new" in site.refused("release", "--study", "blurred")
    add_people(site, 1)
    assert site.release("--study", "blurred")["format"] == 3
    add_people(site, 60)
    assert "lifetime cap" in site.refused("release", "--study", "blurred")


def test_a_backup_in_the_old_format_is_known_for_the_past_of_the_migrated_state(site):
    add_people(site, 50)
    site.release("--study", "blurred")
    budget = site.run("budget")
    site.run("restore", site.folder / "agent.sqlite")
    assert site.run("budget") == budget and "--confirm" not in site.invoke("budget").stderr
