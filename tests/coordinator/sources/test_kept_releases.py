import sqlite3
import time
from contextlib import closing

import pytest

from support.network import gathered, key_of, release_of, signed
from support.peer import answers, hangs_up, peer, sends
from transsmap_coordinator.sources.gathering import Source
from transsmap_coordinator.store import FILE, Store
from transsmap_shared.release.sequence import PER_SECOND
from transsmap_shared.release.signing import public_key_of

FIRST = signed("MN", date="2030-01-02")


@pytest.fixture
def pull(tmp_path):
    """Pulls from a source whose first release is already kept, opening the state afresh each time."""
    with peer(None) as source:

        def pull(behaviour, **keys):
            source.behaviour = behaviour
            return gathered(Source(source.url, name="MN", **keys), store=Store(tmp_path).sources)

        assert pull(sends(FIRST)).releases == [FIRST]
        yield pull


@pytest.mark.parametrize("outage", [hangs_up, answers(503)])
def test_the_last_good_release_stands_in_with_its_date(pull, outage):
    for _ in range(2):
        found = pull(outage)
        assert (found.releases, found.left_out) == ([FIRST], {})
        assert "2030-01-02" in found.stale["MN"]
    newer = signed("MN")
    assert pull(sends(newer)).stale == {}
    assert pull(outage).releases == [newer]


@pytest.mark.parametrize("status", [401, 403, 404, 410])
def test_a_withdrawal_or_a_refused_token_drops_the_copy_but_not_the_pin(pull, status):
    assert "MN" in pull(answers(status)).left_out
    assert pull(hangs_up).releases == []
    assert "key has changed" in pull(sends(signed("MN", by="other"))).left_out["MN"]


@pytest.mark.parametrize("answer", [answers(200, b"{}"), answers(429), sends(signed("MN", by="other"))])
def test_a_bad_answer_is_left_out_and_does_not_replace_the_copy(pull, answer):
    assert pull(answer).releases == []
    assert pull(hangs_up).releases == [FIRST]


def test_a_pinned_source_cannot_go_unsigned(pull):
    assert "no signature" in pull(sends(release_of("MN"))).left_out["MN"]


def test_a_configured_key_replaces_the_pin_and_disowns_the_old_copy(pull):
    rotated, new_key = signed("MN", by="new"), public_key_of(key_of("new"))
    assert pull(hangs_up, public_key=new_key).releases == []
    assert pull(sends(rotated), public_key=new_key).releases == [rotated]
    assert pull(sends(rotated)).releases == [rotated]
    assert "key has changed" in pull(sends(FIRST)).left_out["MN"]


def format_1(date):
    return signed("MN", format=1, date=date, sequence=None, meanings=None)


@pytest.mark.parametrize("between", [hangs_up, answers(410)], ids=["down", "withdrawn"])
def test_an_older_release_is_refused_and_the_same_one_is_not(pull, between):
    newer = signed("MN")
    assert pull(sends(newer)).releases == [newer]
    pull(between)
    for older in (FIRST, format_1("2099-01-01")):
        assert "may be a replay" in pull(sends(older)).left_out["MN"]
    assert pull(sends(newer)).releases == [newer]


def test_format_1_releases_go_by_their_date_also_in_a_state_that_kept_no_order(tmp_path):
    def read(release):
        release.save(tmp_path / "mn.json")
        return gathered(Source(file=tmp_path / "mn.json", name="MN"), store=Store(tmp_path).sources)

    assert read(format_1("2026-03-01")).releases
    change_state(tmp_path, "floor = 0")
    assert "may be a replay" in read(format_1("2020-03-01")).left_out["MN"]
    assert read(format_1("2026-03-02")).releases
    assert read(signed("MN")).releases


def test_a_clock_far_ahead_locks_no_later_release_out(pull):
    ahead = signed("MN", sequence=(int(time.time()) + 10**8) * PER_SECOND)
    assert "clock" in pull(sends(ahead)).left_out["MN"]
    assert pull(sends(signed("MN"))).releases
    assert gathered(ahead).releases == [ahead]


def test_a_new_key_ends_the_numbers_of_a_stolen_one(pull):
    assert pull(sends(signed("MN", sequence=(int(time.time()) + 3600) * PER_SECOND))).releases
    assert pull(sends(signed("MN", by="new")), public_key=public_key_of(key_of("new"))).releases


def change_state(folder, assignment):
    with closing(sqlite3.connect(folder / FILE)) as db, db:
        db.execute(f"UPDATE sources SET {assignment} WHERE site = 'mn'")


@pytest.mark.parametrize(
    "damage", ["substr(release, 1, 90)", "CAST(x'ff00fe' AS TEXT)", "replace(release, '0.5', '0.6')"]
)
def test_a_damaged_copy_is_never_used_and_costs_neither_the_fit_nor_the_pin(pull, tmp_path, damage):
    change_state(tmp_path, f"release = {damage}")
    assert "MN" in pull(hangs_up).left_out
    assert "key has changed" in pull(sends(signed("MN", by="other"))).left_out["MN"]
    assert pull(sends(FIRST)).releases == [FIRST]
