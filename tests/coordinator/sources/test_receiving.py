"""The rules on what a source pushes. The route and the agent's side are in tests/agent/publishing/test_pushing.py."""

import pytest

from support.network import STUDY, Target, gathered, key_of, release_of, signed
from support.states import ruin
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.hub import roll_of
from transsmap_coordinator.restoring import CoordinatorKeeper
from transsmap_coordinator.run import try_sources
from transsmap_coordinator.server.members import NotPushingError, members_of, receive_push
from transsmap_coordinator.sources.trust import Memory, ReplayError
from transsmap_coordinator.store import Store
from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.signing import sign
from transsmap_shared.release.validation import Plan, ValidationRelease
from transsmap_shared.release.wire import Guarantee, Withdrawal


class Inbox:
    def __init__(self, folder):
        target = Target(folder)
        target.set_config(site="NY", sources={"MN": {"push": True}, "NY": {"push": True}, "KY": {"file": "ky.json"}})
        self.config = CoordinatorConfig.load(target.config)
        self.store = Store(self.config.state).sources

    def push(self, message, site="mn"):
        return receive_push(self.config, self.store, site, message.to_json().encode())

    def fit(self):
        return gathered(self.config.source("MN"), store=self.store)


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path)


def withdrawal_of(release, by="MN"):
    return sign(Withdrawal.of(release), key_of(by))


def validation_beside(release, model="a"):
    """Of the same site, and with the same number."""
    fields = release.model_dump(include={"format", "id", "site", "study", "fingerprint", "date", "sequence"})
    fields |= {"privacy": Guarantee(epsilon=1, delta=1e-6, rho=0.02), "people": 90.0, "noise": (1.0, 1.0, 1.0)}
    fields |= {"plan": Plan(centre=0, spread=1, groups=4, scales={}), "table": [[1.0, 2.0]] * 4, "patients": {}}
    return sign(ValidationRelease(validates=model, **fields), key_of(release.site))


def test_a_fit_uses_what_was_pushed_last(inbox):
    assert "pushed no release yet" in inbox.fit().left_out["MN"]
    for release in (signed("MN"), signed("MN")):
        assert inbox.push(release) == inbox.push(release)
        found = inbox.fit()
        assert (found.releases, found.stale) == ([release], {})
    state = members_of(inbox.config, Store(inbox.config.state), STUDY.name)[0]
    assert (state.kind, state.release_id, state.problem) == ("push", release.id, None)
    assert "pinned" in dict(try_sources(inbox.config, STUDY))["MN"]


def test_nothing_older_comes_back_after_a_release_or_a_withdrawal(inbox):
    first, second = signed("MN"), signed("MN")
    gone = withdrawal_of(second)
    inbox.push(second)
    with pytest.raises(ReplayError):
        inbox.push(first)
    assert [inbox.push(gone).withdrawn for _ in range(2)] == [True, True]
    for replayed in (first, second):
        with pytest.raises(ReplayError):
            inbox.push(replayed)
    assert "withdrawn" in inbox.fit().left_out["MN"]

    again = signed("MN", id=second.id, sequence=gone.sequence)  # the least that another process can give it
    inbox.push(again)
    with pytest.raises(ReplayError):
        inbox.push(gone)
    assert inbox.fit().releases == [again]


def test_a_withdrawal_from_a_restored_site_also_ends_the_release_that_it_forgot(inbox):
    remembered, forgotten = signed("MN"), signed("MN")
    inbox.push(forgotten)
    inbox.push(withdrawal_of(remembered))
    assert inbox.fit().releases == []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: signed("KY"), "another site"),
        (lambda: signed("MN", by="KY"), "key has changed"),
        (lambda: release_of("MN"), "no signature"),
        (lambda: signed("MN").model_copy(update={"date": "2020-01-01"}), "bad signature"),
        (lambda: signed("MN", fingerprint="0" * 32), "fingerprint"),
        (lambda: signed("MN", study="other"), "'name' in both study files"),
        (lambda: signed("MN", coefficients={"x": 1.0}), "do not fit the study"),
        (lambda: signed("MN", sequence=2**52), "clock"),
        (lambda: Withdrawal.of(signed("MN")), "no signature"),
        (lambda: withdrawal_of(signed("MN"), by="KY"), "key has changed"),
        (lambda: withdrawal_of(signed("KY")), "another site"),
        (lambda: withdrawal_of(signed("MN", study="other")), "'name' in both study files"),
        (lambda: withdrawal_of(signed("MN")).model_copy(update={"withdrawn": "x"}), "bad signature"),
    ],
)
def test_a_refused_push_changes_nothing(inbox, make, cause):
    inbox.push(signed("MN"))
    before = inbox.store.memories(STUDY.name)
    with pytest.raises(ReleaseError, match=cause):
        inbox.push(make())
    assert inbox.store.memories(STUDY.name) == before


@pytest.mark.parametrize("site", ["KY", "NY", "unlisted"])
def test_only_another_site_that_is_listed_as_pushing_may_push(inbox, site):
    with pytest.raises(NotPushingError):
        inbox.push(signed(site), site)


def test_a_sites_latest_validations_outlast_its_next_release_and_end_with_its_withdrawal(inbox):
    def kept():
        return [each.validates for each in inbox.store.memories(STUDY.name)["mn"].validations]

    release = signed("MN")
    for model in "abcdefghijkc":
        inbox.push(validation_beside(release, model))
    inbox.push(release)
    assert inbox.fit().releases == [release] and kept() == list("bdefghijkc")
    inbox.push(withdrawal_of(release))
    assert kept() == []


def test_a_validation_from_before_a_withdrawal_is_refused_and_one_from_after_it_is_taken(inbox):
    inbox.push(release := signed("MN"))
    inbox.push(gone := withdrawal_of(release))
    inbox.fit()
    with pytest.raises(ReplayError):
        inbox.push(validation_beside(release))
    roll = roll_of(inbox.config, STUDY, inbox.store)
    assert (roll.validations, roll.signers["mn"].withdrew) == ((), gone.sequence)
    again = signed("MN", id=release.id, sequence=gone.sequence)
    inbox.push(later := validation_beside(again))  # an agent sends both at once, so either may come first
    inbox.push(again)
    assert roll_of(inbox.config, STUDY, inbox.store).validations == (later,)


def test_a_restore_brings_back_no_validation_that_was_withdrawn_since(inbox, tmp_path):
    keeper = CoordinatorKeeper(inbox.config)
    inbox.push(release := signed("MN"))
    inbox.push(validation_beside(release))
    keeper.back_up(tmp_path / "backup")
    inbox.push(withdrawal_of(release))
    ruin(keeper.path, "models")
    assert keeper.restore(tmp_path / "backup")
    assert roll_of(inbox.config, STUDY, inbox.store).validations == ()


def test_a_push_reads_nothing_of_the_other_sites(inbox, monkeypatch):
    with inbox.store.revising(STUDY.name) as memories:
        theirs = memories["ky"] = Memory(release=signed("KY"), validations=(validation_beside(signed("KY")),))
    with monkeypatch.context() as patch:
        for kind in ("Release", "ValidationRelease"):
            patch.delattr(f"transsmap_coordinator.sources.store.{kind}")
        inbox.push(signed("MN"))
    assert inbox.store.memories(STUDY.name)["ky"].validations == theirs.validations
