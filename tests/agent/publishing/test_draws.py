"""When a draw is stored, when it needs --amend, and how any signed message is paid for."""

import json

import numpy as np
import polars as pl
import pytest

import transsmap
from support.peer import answers, peer
from support.site import STUDY, Site, make_rows
from transsmap_agent.config import SiteConfig
from transsmap_agent.privacy import Budget
from transsmap_agent.publishing.draws import Subject, ask
from transsmap_agent.publishing.state import State
from transsmap_shared.errors import DisclosureError
from transsmap_shared.release.sequence import next_sequence
from transsmap_shared.release.signing import verify
from transsmap_shared.release.validation import Plan, ValidationRelease
from transsmap_shared.study import Study

NEAR = "An earlier release of this outcome"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def cohort(tmp_path):
    site = Site(tmp_path)
    site.set_study(id="person")
    site.release()
    return site


def test_the_same_rows_and_study_give_the_stored_release_however_they_are_ordered(site):
    first = site.run("release")
    site.set_rows(site.rows.reverse().select(reversed(site.rows.columns)).with_columns(unused=1))
    site.set_study(linear={"ward": {"levels": ["a", "c", "b"]}, "x": {}})
    assert site.run("release") == site.run("release", "--amend") == first


CHANGES = {
    "a row removed": lambda s: s.set_rows(s.rows[1:]),
    "many rows removed": lambda s: s.set_rows(s.rows[100:]),
    "49 added": lambda s: s.set_rows(s.rows, make_rows(49, 1)),
    "a row replaced": lambda s: s.set_rows(s.rows[1:], make_rows(1, 1)),
    "values swapped between rows": lambda s: s.set_rows(s.rows.with_columns(pl.col("x").reverse())),
    "other smooth terms": lambda s: s.set_study(smooth={"z": {"df": 4}}),
    "a term dropped": lambda s: s.set_study(linear={"x": {}}),
    "another reference level": lambda s: s.set_study(linear={"x": {}, "ward": {"levels": ["b", "a", "c"]}}),
    "a column made absent": lambda s: s.set_config({"absent": ["x"]}),
    "a term made local": lambda s: s.set_study(smooth={}, local={"z": {}}),
    "gaps to be filled": lambda s: s.set_study(impute=True),
    "tighter rules": lambda s: s.set_config(rules={"min_cell": 12}),
    "a few rows left out by where": lambda s: s.set_config({"where": "x < 2"}),
    "a renamed study": lambda s: (s.set_study(name="other"), s.set_rows(s.rows[1:])),
    "a re-cased outcome": lambda s: (s.set_study(outcome={"column": "Y"}), s.set_rows(s.rows[1:])),
    "a log outcome": lambda s: (
        s.set_study(outcome={"column": "y", "transform": "log"}),
        s.set_rows(s.rows.with_columns(pl.col("y").exp())),
    ),
    "the outcome renamed in the file": lambda s: (
        s.set_study(outcome={"column": "depth"}),
        s.set_rows(s.rows.rename({"y": "depth"}).reverse()),
    ),
    "a yes/no outcome derived from it": lambda s: (
        s.set_study(outcome={"column": "high", "family": "binomial"}),
        s.set_config({"derive": {"high": "CASE WHEN y > 1 THEN 1 ELSE 0 END"}}),
    ),
    "a withdrawal first": lambda s: (s.run("withdraw"), s.set_rows(s.rows[1:])),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_draw_with_few_new_people_is_refused_with_the_way_forward(site, change):
    site.release()
    CHANGES[change](site)
    message = site.refused("release")
    assert NEAR in message and "Wait for 50 new people" in message and "--amend" in message
    assert site.audit()[-1]["event"] == "release refused"


def test_amend_confirms_such_a_draw_from_every_row_and_pays_for_it(site):
    site.release()
    site.set_rows(site.rows, make_rows(7, 1))
    made = site.invoke("release", "--amend")
    assert "a blurred release from 307 rows" in made.stderr and site.run("release") == made.stdout.strip()
    assert "draws  2" in site.run("budget")


def test_an_outcome_is_followed_through_a_chain_of_renamings(site):
    site.release()
    site.set_study(outcome={"column": "depth"})
    site.set_config({"columns": {"depth": "y"}})
    site.set_rows(site.rows, make_rows(99, 1))
    site.release()
    site.set_config()
    site.set_rows(make_rows(500, 2).rename({"y": "depth"}))
    site.release()
    assert "draws  3" in site.run("budget") and site.run("budget").count("cap") == 1


def test_people_must_be_new_to_every_earlier_release_and_earlier_rows_stay_stored(site):
    first = site.release()
    site.set_rows(site.rows, make_rows(50, 1))
    assert site.release()["coefficients"]["x"] != first["coefficients"]["x"]
    site.set_rows(site.rows, make_rows(99, 1))
    assert "49 are new" in site.refused("release")
    site.set_rows(site.rows)
    again = site.release()
    assert (again["id"], again["coefficients"]) == (first["id"], first["coefficients"])


def test_a_dry_run_names_every_column_and_what_is_withheld_and_writes_nothing(site):
    site.release()
    site.set_rows(make_rows(400).rename({"y": "hiv"}).with_columns(pl.col("ward").replace("c", "b")))
    site.set_config({"columns": {"y": "hiv"}, "derive": {"x": "x / 2"}, "where": "z >= 0"})
    before, said = site.state.read_bytes(), site.run("release", "--dry-run")
    assert "Outcome: y (read from hiv)" in said and "columns: x (derived from x), ward" in said
    assert "never shared: z" in said and "Derived: x = x / 2" in said and "Only rows where z >= 0" in said
    assert "Withheld ward[c]" in said and "init DATA --complete" in said and site.state.read_bytes() == before
    site.release()
    entry = site.audit()[-1]
    assert (entry["outcome"], entry["read_from"], entry["withheld"]) == ("y", {"y": "hiv"}, ["ward[c]"])
    assert entry["columns"] == {"y": "outcome", "x": "linear", "ward": "linear", "z": "smooth"}
    assert (entry["derive"], entry["where"], entry["kind"]) == ({"x": "x / 2"}, "z >= 0", "blurred")


def test_only_a_first_release_may_be_exact(site):
    site.set_config({"exact": True})
    first = site.release()
    assert first["exact"] and site.release() == first
    site.set_rows(site.rows, make_rows(50, 1))
    assert "Remove 'exact'" in site.refused("release")
    site.set_config()
    assert "exact" not in site.release()
    site.set_config({"exact": True})
    assert "Remove 'exact'" in site.refused("release")
    site.set_config()
    site.set_rows(site.rows)
    assert site.release()["coefficients"] == first["coefficients"]


def test_a_state_restored_after_a_loss_grants_no_exact_release(site):
    site.run("token", "KY")
    site.run("backup", site.folder / "backup")
    site.state.unlink()
    site.run("restore", site.folder / "backup")
    site.set_config({"exact": True})
    assert "restored from a backup" in site.refused("release")


def test_a_repeating_identifier_stops_a_release_until_it_is_declared_or_denied(site):
    table = site.rows.with_columns(person=np.arange(300) // 2)
    site.set_rows(table)
    assert 'id = "person"' in site.refused("release")
    with pytest.raises(transsmap.DisclosureError, match="one_row_per_person=True"):
        transsmap.release(Study.from_dict(STUDY), table, "A")
    assert transsmap.release(Study.from_dict(STUDY), table, "A", one_row_per_person=True).coefficients["x"]
    assert transsmap.release(Study.from_dict(STUDY | {"id": "person"}), table, "A").coefficients["x"]
    site.set_config({"one_row_per_person": True})
    site.release()
    assert site.audit()[-1]["one_row_per_person"] is True


def test_longer_follow_up_makes_nobody_new_and_the_time_belongs_to_the_outcome(site):
    table = site.rows.with_columns(days=np.arange(300.0), y=np.arange(300) % 2)
    site.set_study(outcome={"column": "y", "family": "cox", "time": "days"})
    site.set_rows(table)
    site.release()
    site.set_rows(table.with_columns(days=pl.col("days") + 30 * (1 - pl.col("y"))))
    assert NEAR in site.refused("release")
    site.set_study(outcome={"column": "days"})
    assert NEAR in site.refused("release")


def test_a_renamed_study_keeps_its_coefficients(site):
    first = site.release()
    site.set_study(name="other")
    assert "Restore that name" in site.refused("release")
    renamed = site.release("--amend")
    assert (renamed["study"], renamed["coefficients"]) == ("other", first["coefficients"])
    assert site.release() == renamed


@pytest.mark.parametrize(("replaced", "allowed"), [(49, False), (50, True)])
def test_with_ids_a_turnover_counts_its_new_people(cohort, replaced, allowed):
    cohort.set_rows(cohort.rows[replaced:], make_rows(replaced, 1))
    assert (cohort.invoke("release").exit_code == 0) == allowed


def test_neither_new_pseudonyms_nor_new_visits_make_new_people(cohort):
    cohort.set_rows(cohort.rows[1:].with_columns(pl.col("person") + "-again"))
    assert NEAR in cohort.refused("release")
    cohort.set_rows(cohort.rows, make_rows(300, 1).with_columns(cohort.rows["person"]))
    assert NEAR in cohort.refused("release")


def test_the_state_holds_no_id_and_no_value(cohort):
    state = cohort.state.read_bytes()
    assert b"person-0" not in state
    for value in cohort.rows["y"]:
        assert np.float64(value).tobytes() not in state and repr(value).encode() not in state


def validate(site, model, *, amend=False, spends=0.08):
    config = SiteConfig.load(site.config)
    state, subject = State(config.state), Subject.read(config, *config.load_studies()[0])
    names = {"site": "MN", "study": "trial", "fingerprint": "f", "date": "2030-01-01", "validates": model}
    sums = {"people": 9.0, "table": ((1.0, 1.0),) * 4, "patients": {}, "noise": (1.0, 1.0, 1.0)}
    plan, privacy = Plan(centre=0, spread=1, groups=4, scales={}), Budget(2, 1e-6, spends).guarantee
    number = next_sequence()
    message = ValidationRelease(format=3, id=str(number), sequence=number, privacy=privacy, plan=plan, **names, **sums)
    return ask(state, subject, "validation", 0.08, model, amend=amend).make(state, lambda: message)


def test_a_validation_is_stored_by_its_model_and_leaves_room_for_three_releases(site):
    first = validate(site, "one")
    verify(ValidationRelease.from_json(first), site.run("key"))
    assert validate(site, "one") == first and "draws  1" in site.run("budget")
    with pytest.raises(DisclosureError, match="An earlier validation"):
        validate(site, "two")
    for count in range(3):
        site.set_rows(site.rows, make_rows(50 * count, 1))
        site.release("--amend")
    with pytest.raises(DisclosureError, match="lifetime cap"):
        validate(site, "two", amend=True)


def test_a_draw_that_spends_less_than_it_might_is_charged_what_it_spent_even_after_a_restore(site):
    validate(site, "one", spends=0.01)
    site.run("backup", site.folder / "backup")
    site.state.unlink()
    site.run("restore", site.folder / "backup")
    assert "draws  1\n  spent  ρ = 0.0100" in site.run("budget")
    assert [entry["event"] for entry in site.audit()][:3] == ["budget spent", "budget unused", "validation"]


def test_a_site_that_never_released_pushes_its_newest_validation_under_its_present_key(site):
    validate(site, "one")
    newest = json.loads(validate(site, "two", amend=True))
    key = site.run("key", "--rotate")
    (site.folder / "push.token").write_text("tsm_secret\n")
    with peer(answers(200, b"{}")) as hub:
        site.set_config({"push": [{"url": hub.url, "token_file": "push.token"}]})
        assert "the validation was delivered" in site.run("push")
    [(what, sent, body)] = State(site.state.parent).outgoing("trial")
    verify(ValidationRelease.from_json(body), key)
    assert (what, sent, site.audit()[-1]["release"]) == ("validation", newest["id"], newest["id"])
