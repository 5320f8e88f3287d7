"""What each draw costs, and whose budget pays."""

import pytest

from support.site import STUDY, Site, make_rows
from transsmap_agent.kinds import Prepared
from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.signing import verify
from transsmap_shared.release.wire import Release


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.set_config({"epsilon": 1})
    return site


def test_the_guarantee_is_under_the_signature(site):
    document = site.run("release")
    release = Release.from_json(document)
    assert (release.epsilon, release.delta) == (1, 1e-6)
    verify(release, site.run("key"))
    with pytest.raises(ReleaseError, match="bad signature"):
        verify(Release.from_json(document.replace('"epsilon": 1.0', '"epsilon": 0.1')), None)


def test_the_same_rows_give_the_stored_draw_at_no_cost(site):
    assert "draws  0" in site.run("budget")
    first = site.release()
    site.set_rows(site.rows.reverse())
    assert site.release() == first
    site.set_study(name="other")
    assert site.release("--amend")["coefficients"] == first["coefficients"]
    budget = site.run("budget")
    assert "draws  1" in budget and "spent  ρ = 0.0244 (ε = 1.00)" in budget and "(ε = 6.00)" in budget
    assert "no lifetime proof" not in budget


@pytest.mark.parametrize(
    "entry",
    [{"columns": {"depth": "Y"}}, {"derive": {"half": "y / 2", "depth": "half + 0 * x"}}],
    ids=["renamed", "derived"],
)
def test_the_cap_holds_whatever_the_study_and_its_outcome_are_called(site, entry):
    site.set_config({"epsilon": 5})
    site.release()
    site.set_study(name="other", outcome=STUDY["outcome"] | {"column": "depth"})
    site.set_config({"epsilon": 5} | entry)
    site.set_rows(site.rows, make_rows(50, 1))
    message = site.refused("release")
    assert "lifetime cap" in message
    site.set_config({"epsilon": float(message.split("Lower 'epsilon' to ")[1].split()[0])} | entry)
    site.release()
    assert "draws  2" in site.run("budget") and site.run("budget").count("cap") == 1


def test_the_whole_cap_can_be_spent_at_once_and_the_owner_can_lower_it(site):
    site.set_config({"epsilon": 6}, lifetime_epsilon=2)
    assert "lifetime cap" in site.refused("release")
    site.set_config({"epsilon": 6})
    site.release()
    site.set_config({"epsilon": 0.1})
    assert "Nothing more is released" in site.refused("release", "--amend")


def test_the_budget_pays_for_three_releases_of_any_kind_and_then_for_none(site):
    for count, entry in enumerate([{"exact": True}, {}, {}]):
        site.set_config(entry)
        site.set_rows(site.rows, make_rows(50 * count, 1))
        assert f"pays for {2 - count} more" in site.invoke("release").stderr
    site.set_rows(site.rows, make_rows(150, 1))
    assert "lifetime cap" in site.refused("release", "--amend")
    assert "left   ρ = 0.0834" in site.run("budget") and "no lifetime proof" in site.run("budget")


def test_each_outcome_has_its_own_budget_and_the_site_has_a_total(site):
    site.set_rows(site.rows.with_columns(w=make_rows(300, 1)["y"]))
    site.release()
    site.set_study(name="other", outcome=STUDY["outcome"] | {"column": "w"})
    site.release()
    assert [part[:21].split() for part in site.run("budget").split("draws")[1:]] == [
        [draws, "spent", "ρ", "=", spent] for draws, spent in [("1", "0.02"), ("1", "0.02"), ("2", "0.04")]
    ]


def test_the_charge_is_committed_before_the_draw_and_survives_its_failure(site, monkeypatch):
    seen = []

    def fail(*_):
        seen.append(site.run("budget"))
        raise MemoryError

    monkeypatch.setattr(Prepared, "release", fail)
    assert site.invoke("release").exit_code == 1
    assert "draws  1" in seen[0] and site.run("budget") == seen[0]
    assert "No release of 'trial' was made" in site.refused("serve")
    assert len(seen) == 1


def test_a_dry_run_or_a_faulty_study_costs_nothing(site):
    assert "It spends up to ρ = 0.0244" in site.run("release", "--dry-run")
    site.set_study(smooth={"z": {}})
    assert "range" in site.refused("release")
    assert "draws  0" in site.run("budget")


def test_only_the_owner_can_end_a_lifetime_proof(site):
    site.release()
    site.set_config()
    site.set_rows(site.rows, make_rows(300, 1))
    assert "lifetime guarantee" in site.refused("release")
    assert "privacy" not in site.release("--amend") and "no lifetime proof" in site.run("budget")
    site.set_config({"epsilon": 1})
    site.set_rows(site.rows, make_rows(400, 1))
    assert site.release()["privacy"] and "no lifetime proof" in site.run("budget")
