"""Whether a state holds what its audit log says was done. One that was pieced together from two does not."""

import math
import sqlite3
from dataclasses import dataclass, field

from transsmap_agent.publishing import audit, history
from transsmap_agent.publishing.state import all_published, signing_key
from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.signing import public_key_of, verify
from transsmap_shared.service.database import Damaged


@dataclass
class Facts:
    """What a site must not forget. A restore enters these in the log, which is then read on from there."""

    releases: list[str] = field(default_factory=list)
    serving: dict[str, str] = field(default_factory=dict)  # each study's release, unless it is withdrawn
    spent: float = 0.0
    revoked: list[str] = field(default_factory=list)
    public_key: str | None = None  # the log does not name the first


def facts_held(db: sqlite3.Connection) -> Facts:
    return Facts(
        releases=[history.message_in(*row).id for row in db.execute("SELECT kind, release FROM history")],
        serving={study: each.id for study, each in all_published(db).items() if not each.withdrawn},
        spent=math.fsum(rho for (rho,) in db.execute("SELECT rho FROM ledger")),
        revoked=[token for (token,) in db.execute("SELECT id FROM tokens WHERE revoked")],
        public_key=public_key_of(signing_key(db)),
    )


def _facts_logged(db: sqlite3.Connection) -> Facts:
    facts = Facts()
    for entry in map(audit.Entry.details, audit.verified(db)):
        match entry["event"]:
            case "restored" if "holds" in entry:
                facts = Facts(**entry["holds"])
            case "release":
                facts.releases.append(entry["release"])
                facts.serving[entry["study"]] = entry["release"]
            case "validation":
                facts.releases.append(entry["release"])
            case "withdrawal":
                facts.serving.pop(entry["study"], None)
            case "budget spent":
                facts.spent += entry["rho"]
            case "budget unused":
                facts.spent -= entry["rho"]
            case "token revoked":
                facts.revoked.append(entry["token"])
            case "key rotated":
                facts.public_key = entry["public_key"]
    return facts


def require_agreement(db: sqlite3.Connection) -> None:
    held, logged = facts_held(db), _facts_logged(db)
    agrees = {
        "the history of releases": set(held.releases) == set(logged.releases),
        "what is published": held.serving == logged.serving,
        "the budget spent": math.isclose(held.spent, logged.spent),
        "the tokens revoked": set(held.revoked) == set(logged.revoked),
        "the signing key": logged.public_key in (None, held.public_key),
    }
    if differing := [what for what, same in agrees.items() if not same]:
        raise Damaged(f"The audit log disagrees with {' and with '.join(differing)}.")
    for study, each in all_published(db).items():
        try:
            verify(release := each.release, held.public_key)
        except ReleaseError:
            raise Damaged(f"The release of {study!r} does not bear this site's signature.") from None
        if (release.study, release.id) != (study, each.id):
            raise Damaged(f"The release of {study!r} is not the one that the audit log names.")
