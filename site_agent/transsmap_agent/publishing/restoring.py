"""What a restore keeps of an agent's newer state: its releases, spent budget, revocations and key."""

import json
import sqlite3
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from transsmap_agent.config import SiteConfig
from transsmap_agent.publishing import audit, history, ledger
from transsmap_agent.publishing.agreement import facts_held, require_agreement
from transsmap_agent.publishing.state import SCHEMA, State, all_published, releasing, sign_with, signing_key
from transsmap_shared.errors import ConfigError
from transsmap_shared.release.signing import public_key_of, verify
from transsmap_shared.release.wire import Release
from transsmap_shared.service.backup import ANOTHER_STATE, GARBLED, Keeper, Row, add_missing, keep_tokens, readable
from transsmap_shared.text import fold


class AgentKeeper(Keeper):
    config: SiteConfig
    schema = SCHEMA
    forgotten = (
        "- Revocations and withdrawals. Look at `tokens`, and repeat any.\n"
        "- A change of key. If the key below was retired, run `key --rotate`.\n"
        "- Releases. Run `release`, so that coordinators take this site's release for its newest.\n"
        "- Privacy budget. No new release is made until you confirm what was spent, with `budget --confirm`."
    )

    def restore(self, file: Path) -> list[str]:
        with releasing(self.config.state):
            told = super().restore(file)
            return told and [*told, f"The public key is {State(self.config.state).public_key()}"]

    def audited(self, anchor: str | None) -> Iterator[audit.Entry]:
        """The audit log, up to any fault in it. After the last entry, the whole state is checked against it."""
        with self._copy(self.path) as copy:
            yield from audit.verified(copy, anchor)
        self.check()

    def verify(self, db: sqlite3.Connection) -> None:
        require_agreement(db)

    def continues(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> bool:
        number, hash = audit.end(backup)
        reached = state.execute("SELECT 1 FROM audit WHERE number = ? AND hash = ?", (number, hash)).fetchone()
        return _has_other_keys(state, backup) is False and bool(reached or not number)

    def top_up(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> None:
        """An agent deletes nothing, so its state already holds all that the backup does."""
        audit.append(state, "restored", backup=audit.end(backup)[1])

    def salvage(self, backup: sqlite3.Connection, remains: sqlite3.Connection) -> None:
        unrelated = bool(_has_other_keys(remains, backup))
        self._refuse_another_sites(backup, remains, unrelated)
        last, hash = audit.end(backup)
        ledger.doubt(backup, since=audit.newest_time(backup))
        later = [] if unrelated else _later_entries(remains, last, hash)
        keep_tokens(backup, readable(remains, "tokens"))
        add_missing(backup, "history", readable(remains, "history"), _release_made)
        add_missing(backup, "ledger", readable(remains, "ledger"), _debit)
        key = signing_key(backup) if later is None or unrelated else _newest_key(backup, remains, later)
        for row in readable(remains, "published"):
            with suppress(*GARBLED):
                _keep_if_later(backup, row, unrelated)
        audit.extend(backup, later or [])
        sign_with(backup, key)
        backup.execute("UPDATE published SET restored = 1, since = min(since, ?)", (audit.end(backup)[0],))
        audit.append(backup, "restored", backup=hash, holds=asdict(facts_held(backup)))

    def _refuse_another_sites(self, backup: sqlite3.Connection, remains: sqlite3.Connection, unrelated: bool) -> None:
        """A state with other keys gives way only if it was begun after the backup, as a restart after a loss does."""
        sites = {each.release.site for each in all_published(backup).values()}
        if sites and fold(self.config.site) not in map(fold, sites):
            raise ConfigError(
                f"This is a backup of the site {min(sites)!r}, not of {self.config.site!r}. Give another, or if "
                "the site was renamed, set 'site' to its old name for the restore."
            )
        with suppress(*GARBLED):
            if unrelated and json.loads(readable(remains, "audit")[0]["entry"])["time"] < audit.newest_time(backup):
                raise ConfigError(ANOTHER_STATE)


def _has_other_keys(remains: sqlite3.Connection, backup: sqlite3.Connection) -> bool | None:
    """None if its keys cannot be read. The digest key never changes, so it tells one state from another."""
    keys = readable(remains, "keys")
    return keys[0].get("digest") != backup.execute("SELECT digest FROM keys").fetchone()[0] if keys else None


def _later_entries(remains: sqlite3.Connection, last: int, hash: str) -> list[audit.Entry] | None:
    """The entries past the backup's, as far as they can be read. None if the state is no later one than the backup."""
    try:
        entries = [audit.Entry(*row.values()) for row in readable(remains, "audit", after=last - 1)]
        ends = [(row["number"], row["hash"]) for row in readable(remains, "audit_end")]
        ends += [(entry.number, entry.hash) for entry in entries]
        if any(number == last and its != hash for number, its in ends) or max(ends)[0] <= last:
            return None
    except GARBLED:
        return None
    return [entry for entry in entries if entry.number > last]


def _newest_key(backup: sqlite3.Connection, remains: sqlite3.Connection, later: list[audit.Entry]) -> Ed25519PrivateKey:
    """The key that the later state is seen to have used. If the backup's was retired and that is lost, a new one."""
    used = []
    for entry in later:
        with suppress(*GARBLED):
            if (details := entry.details())["event"] == "key rotated":
                used.append(details["public_key"])
    for row in readable(remains, "published"):
        with suppress(*GARBLED):
            used.append(_verified(row).public_key)
    if not used or used[-1] == public_key_of(signing_key(backup)):
        return signing_key(backup)
    with suppress(*GARBLED):
        key = Ed25519PrivateKey.from_private_bytes(readable(remains, "keys")[0]["signing"])
        if public_key_of(key) == used[-1]:
            return key
    return Ed25519PrivateKey.generate()


def _keep_if_later(backup: sqlite3.Connection, row: Row, unrelated: bool) -> None:
    """A state begun by accident may withdraw a release, but what it published by itself replaces none."""
    release, withdrawn = _verified(row), bool(row["withdrawn"])
    if ours := all_published(backup).get(release.study):
        later = (release.order, row["since"], withdrawn) > (ours.release.order, ours.since, ours.withdrawn)
        if not later or (unrelated and not withdrawn):
            return
    values = (release.study, release.id, row["document"], withdrawn, row["since"])
    backup.execute("INSERT OR REPLACE INTO published VALUES (?, ?, ?, ?, ?, 1)", values)


def _verified(row: Row) -> Release:
    release = Release.from_json(row["document"])
    verify(release, release.public_key or "")
    return release


def _release_made(row: Row) -> Hashable:
    release = history.message_in(row["kind"], row["release"])
    return release.id, release.study, *json.loads(row["snapshot"])["marks"]


def _debit(row: Row) -> Hashable:
    """A charge with an id may have been settled since the backup, which then keeps the larger."""
    rho = float(row["rho"])
    return row.get("id") or rho, *json.loads(row["marks"])
