"""One choice between the three kinds of release, in Python, in the agent and in `check`."""

import pytest

import transsmap
from support.commands import invoke
from support.site import Site, make_rows

FIGURES = {
    "outcome": {"column": "y", "mean": 1, "sd": 1.5},
    "linear": {"x": {"mean": 0, "sd": 1}, "ward": {"levels": ["a", "b", "c"], "shares": [1, 1, 1]}},
    "smooth": {"z": {"df": 3, "mean": 0.5, "sd": 0.3}},
}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(
    ("keys", "entry", "kind", "advice"),
    [
        (FIGURES, {}, "private", "rows without noise"),
        ({}, {"epsilon": 1}, "private", "ε = 1,"),
        ({}, {}, "blurred", "init DATA --complete"),
        (FIGURES | {"penalty": "lasso"}, {}, "blurred", "remove 'penalty'"),
        (FIGURES, {"exact": True}, "exact", "no proof"),
        (FIGURES | {"baseline": "shared"}, {}, "private", "other members see this site's adjusted outcome rate"),
        (FIGURES | {"baseline": "shared"}, {"exact": True}, "exact", "Only a private release shares its baseline"),
    ],
)
def test_all_three_agree_on_the_kind_and_the_owner_is_told_first(site, keys, entry, kind, advice):
    site.set_study(**keys)
    site.set_config(entry)
    checked, made = invoke("check", site.config).out, site.invoke("release")
    for said in (checked, made.stderr):
        assert f"It is {kind}:" in said and advice in said and "of the 0.6386 that is left" in said
    release = transsmap.Release.from_json(made.stdout)
    assert release.kind == transsmap.release(site.folder / "study.toml", site.rows, "A", **entry).kind == kind
    assert bool(release.baseline) == ("outcome rate" in advice) == ("outcome rate" in checked)


def test_a_private_release_needs_eleven_people_unless_the_owner_asks_for_more(site):
    site.set_rows(make_rows(11))
    assert "A study with figures needs only 11" in site.refused("release")
    site.set_study(**FIGURES)
    site.set_config(rules={"min_rows": 50})
    assert "at least 50 rows, and 11" in site.refused("release")
    site.set_config()
    site.set_rows(make_rows(10))
    assert "at least 11 rows, and 10" in site.refused("release") and "draws  0" in site.run("budget")
    site.set_rows(make_rows(11))
    assert None not in site.release()["coefficients"].values()


def test_adding_figures_keeps_the_earlier_release_until_the_owner_asks_for_a_private_one(site):
    blurred = site.release()
    site.set_study(**FIGURES)
    assert site.release() == blurred and "add --amend" in invoke("check", site.config).out
    private = site.release("--amend")
    assert private["privacy"] and private["fingerprint"] == blurred["fingerprint"]
    assert site.release() == site.release("--amend") == private and "draws  2" in site.run("budget")


def test_a_baseline_that_is_no_longer_shared_is_not_published_again(site):
    site.set_study(**FIGURES, baseline="shared")
    site.release()
    site.set_study(**FIGURES)
    assert "--amend" in site.refused("release") and "baseline" not in site.release("--amend")


def test_a_large_sites_cheaper_draws_go_further(tmp_path):
    site = Site(tmp_path, make_rows(100_000).drop("person"))
    site.set_study(**FIGURES | {"linear": {"x": FIGURES["linear"]["x"]}, "smooth": {}})
    spent = site.release()["privacy"]["rho"]
    assert spent < 0.1 and f"spent  ρ = {spent:.4f}" in site.run("budget") and site.audit()
