"""The privacy budget that each outcome has used up, in ρ, which adds up over draws as ε does not."""

import json
import math
import secrets
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass

from transsmap_agent.kinds import Kind
from transsmap_agent.privacy import DEFAULT_BUDGET, epsilon_of
from transsmap_agent.publishing import audit, history
from transsmap_shared.errors import DisclosureError
from transsmap_shared.service.database import Since
from transsmap_shared.study import Study

SCHEMA = (
    "CREATE TABLE ledger (outcome TEXT NOT NULL, marks TEXT NOT NULL, rho REAL NOT NULL)",
    Since(2, "ALTER TABLE ledger ADD COLUMN id TEXT"),  # tells like draws apart when two states are merged
    Since(2, "CREATE TABLE ledger_doubts (since TEXT NOT NULL)"),
    Since(3, "ALTER TABLE ledger ADD COLUMN kind TEXT NOT NULL DEFAULT 'private'"),
)

UNPROVEN = ("blurred", "exact")

# Formats 1 and 2 charged only private releases. Their others are read from the history and not copied here, so that
# a backup and its state still have the same audit log when each has been migrated.
_CHARGES = f"""
    SELECT outcome, marks, rho, kind FROM ledger UNION ALL
    SELECT substr(json_extract(snapshot, '$.marks[0]'), 6), json_extract(snapshot, '$.marks'), {DEFAULT_BUDGET.rho!r},
    'blurred' FROM history WHERE kind IN ('first', 'refresh', 'amendment')"""


@dataclass(frozen=True)
class Account:
    """The budget of one outcome, or of all of a site's."""

    cap: float
    draws: int = 0
    spent: float = 0.0
    proven: bool = True
    """Whether every draw was differentially private, so that `spent` is a guarantee."""
    doubt: str | None = None
    """Says that draws may have been lost with a state."""

    @property
    def left(self) -> float:
        return max(0.0, self.cap - self.spent)

    def require(self, kind: Kind, rho: float, delta: float) -> None:
        """Refuse a draw that costs more than is left, or whose past is in doubt."""
        if self.doubt:
            raise DisclosureError(self.doubt)
        if rho <= self.left:
            return
        most = math.floor(100 * epsilon_of(self.left, delta)) / 100 * (kind == "private")
        fix = f"Lower 'epsilon' to {most:g} or less, or raise" if most else "Nothing more is released unless you raise"
        raise DisclosureError(
            f"This draw costs ρ = {rho:.4f} of the privacy budget, and the outcome has {self.left:.4f} left of its "
            f"lifetime cap of {self.cap:.4f}. {fix} 'lifetime_epsilon', which weakens the promise to patients."
        )


def account(db: sqlite3.Connection, marks: Collection[str] | None, cap: float) -> Account:
    """The account of the outcome that has gone by any of `marks`, or with None, of every outcome together."""
    rows = [row for row in db.execute(_CHARGES) if marks is None or set(marks) & set(json.loads(row["marks"]))]
    proven = not any(row["kind"] in UNPROVEN for row in rows)
    return Account(cap, len(rows), math.fsum(row["rho"] for row in rows), proven, _doubt(db))


def accounts(db: sqlite3.Connection, cap: float, configured: list[tuple[str, list[str]]]) -> list[tuple[str, Account]]:
    """The account of each outcome in `configured`, which holds names with their marks, and of any other that spent."""
    spenders = [(row["outcome"], json.loads(row["marks"])) for row in db.execute(_CHARGES)]
    found, seen = [], set[str]()
    for outcome, marks in [*configured, *spenders]:
        if not seen & (related := history.all_marks(db, marks)):
            seen |= related
            found.append((outcome, account(db, related, cap)))
    return found


def charge(db: sqlite3.Connection, study: Study, marks: list[str], kind: Kind, rho: float, **more: audit.Detail) -> str:
    """Record a draw, whatever is left of the budget, and return the id of its entry."""
    entry = secrets.token_hex(8)
    db.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?)", (study.outcome.column, json.dumps(marks), rho, entry, kind))
    audit.append(db, "budget spent", study=study.name, kind=kind, rho=rho, **more)
    return entry


def settle(db: sqlite3.Connection, entry: str, rho: float) -> None:
    """Lower a charge to what its draw spent: a large site learns from its noisy count that it needs less."""
    if (unused := db.execute("SELECT rho FROM ledger WHERE id = ?", (entry,)).fetchone()[0] - rho) > 0:
        db.execute("UPDATE ledger SET rho = ? WHERE id = ?", (rho, entry))
        audit.append(db, "budget unused", rho=unused)


def doubt(db: sqlite3.Connection, since: str) -> None:
    """Allow no draw until the owner has confirmed what was spent after `since`."""
    db.execute("INSERT INTO ledger_doubts VALUES (?)", (since,))


def confirm(db: sqlite3.Connection) -> None:
    if db.execute("DELETE FROM ledger_doubts").rowcount:
        audit.append(db, "budget confirmed")


def _doubt(db: sqlite3.Connection) -> str | None:
    since: str | None = db.execute("SELECT min(since) FROM ledger_doubts").fetchone()[0]
    return since and (
        f"The state was restored from a backup, so privacy budget spent after {since} may be forgotten. No new "
        "release is made until you confirm what was spent. Compare `transsmap agent budget` with the releases "
        "that your readers hold, enter each missing one with --forgotten EPSILON, then run it with --confirm."
    )
