import sqlite3

import numpy as np
import pandas as pd
import pytest
import tomli_w

import transsmap
from support.commands import invoke
from support.small_network import OUTCOMES, rows_of
from transsmap_coordinator.store import Store

LINEAR = {"dose": {}, "ward": {"levels": ["a", "b", "c"]}}


class Site:
    def __init__(self, folder):
        self.folder, self.config, self.out = folder, folder / "coordinator.toml", folder / "paper"
        self.config.write_text('study = "study.toml"\ndata = "rows.csv"\nsite = "here"\n')

    def fit(self, rows, kind="binomial", **keys):
        study = {"name": "trial", "outcome": {"column": "y", **OUTCOMES[kind]}, "linear": LINEAR} | keys
        (self.folder / "study.toml").write_text(tomli_w.dumps(study))
        rows.to_csv(self.folder / "rows.csv", index=False)
        assert not invoke("fit", self.config, "--out", self.folder / "model.json", "--method", "refit").code
        return self

    def publish(self, *options, new=None):
        if new is not None:
            new.to_csv(self.folder / "new.csv", index=False)
            options = *options, "--validate", self.folder / "new.csv"
        return invoke("publish", self.config, self.folder / "model.json", "--out", self.out, *options)

    def read(self, name):
        return (self.out / name).read_text(encoding="utf-8")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


ROWS = rows_of("binomial", 400).assign(patient=np.arange(400) + 7_000_000)


def test_it_asks_first_then_writes_the_models_own_figures_and_names_what_is_left_out(site):
    site.fit(ROWS.query("ward != 'c' or index < 12"))
    asked = site.publish()
    assert asked.code and "--yes" in asked.err and "gives away" in asked.out and not site.out.exists()
    assert not Store(site.folder / "state").publications()
    done, model = site.publish("--yes"), transsmap.load_model(site.folder / "model.json")
    assert not done.code and "The coefficient ward[c]: fewer than 11" in done.out
    for page in map(site.read, ("model.md", "report.html")):
        shown = {name for name, value in model.coefficients.items() if f"{abs(value):.7g}" in page}
        assert shown == {"dose", "ward[b]"} and "Confidential" not in page
    assert not site.publish("--yes").code and len(Store(site.folder / "state").publications()) == 1


@pytest.mark.parametrize(
    ("rows", "said"),
    [(ROWS[:49], "under 50 people"), (ROWS.query("y == 'well' or index < 12"), "under 11 events")],
    ids=["people", "events"],
)
def test_a_model_of_a_few_people_is_refused(site, rows, said):
    assert said in site.fit(rows).publish("--yes").err and not site.out.exists()


def test_the_configs_rows_must_be_the_fitted_ones_in_any_order(site):
    site.fit(ROWS)
    swapped = ROWS.assign(y=np.roll(ROWS.y, 1))
    for rows, refused in [(swapped, True), (ROWS[1:], True), (ROWS[::-1], False)]:
        rows.to_csv(site.folder / "rows.csv", index=False)
        assert ("not the ones" in site.publish("--yes").err) == refused


@pytest.mark.parametrize("keys", [{}, {"id": "patient"}], ids=["rows", "id"])
@pytest.mark.parametrize(
    ("rows", "linear", "allowed"),
    [
        (ROWS[:301], LINEAR, False),
        (ROWS[:349], LINEAR, False),
        (ROWS[:350], LINEAR, True),
        (ROWS[100:], LINEAR, True),
        (ROWS[1:301], {"dose": {}, "age": {}}, False),
        (ROWS[:300].assign(dose=ROWS.dose / 10), LINEAR, False),
        (ROWS[1:301].assign(patient=range(300)), LINEAR, False),
    ],
    ids=["one more", "49 more", "50 more", "100 others", "other columns", "other units", "new pseudonyms"],
)
def test_another_model_of_the_outcome_needs_fifty_people_to_differ(site, keys, rows, linear, allowed):
    assert not site.fit(ROWS[:300], **keys).publish("--yes").code
    again = site.fit(rows, linear=linear, **keys).publish("--yes")
    assert (not again.code, "--override" in again.err) == (allowed, not allowed)


def test_an_override_explains_the_risk_and_is_recorded_and_the_state_holds_no_id(site):
    site.fit(ROWS[:300], id="patient").publish("--yes")
    done = site.fit(ROWS[:301], id="patient").publish("--yes", "--override", "the first was never sent")
    assert not done.code and "can reveal the outcomes" in " ".join(done.out.split())
    assert "the first was never sent" in Store(site.folder / "state").record(1, 0)[0]["detail"]
    assert not site.publish("--yes").code
    assert "7000001" not in "".join(sqlite3.connect(site.folder / "state" / "coordinator.sqlite").iterdump())


def test_another_outcome_of_the_same_people_may_be_published(site):
    site.fit(ROWS).publish("--yes")
    other = {"outcome": {"column": "age"}}
    assert not site.fit(ROWS, **other).publish("--yes").code


def test_a_validation_needs_fifty_other_people_and_is_published_once(site):
    new = rows_of("binomial", 300, seed=1)
    site.fit(ROWS)
    assert "has 49" in site.publish("--yes", new=pd.concat([ROWS, new[:49]])).err
    assert not site.publish("--yes", new=new).code and not site.publish("--yes", new=new).code
    auc = transsmap.load_model(site.folder / "model.json").validate(new, level=0.95).auc
    assert f"{auc.low:.3f} to {auc.high:.3f}" in site.read("report.html") and "Decision curve" in site.read(
        "report.html"
    )
    assert "validation rows are known to differ" in site.publish("--yes", new=new[1:]).err


def test_a_baseline_is_published_only_at_times_that_hide_each_event(site):
    site.fit(rows_of("cox", 300), "cox")
    assert "The time 100.5 cannot" in site.publish("--yes", "--at", "100,100.5").err
    assert not site.publish("--yes", "--at", "100,365").code and "| 365 |" in site.read("model.md")


def test_a_restore_does_not_forget_a_publication(site):
    site.fit(ROWS[:300])
    Store(site.folder / "state")
    assert not invoke("coordinator", "backup", site.config, backup := site.folder / "backup.sqlite").code
    site.publish("--yes")
    assert not invoke("coordinator", "restore", site.config, backup).code
    assert "--override" in site.fit(ROWS[:301]).publish("--yes").err
