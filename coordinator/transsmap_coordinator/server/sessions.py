"""Who is signed in to the pages. Kept in memory, so a restart signs everyone out."""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from transsmap_shared.service.tokens import Token

LONGEST = timedelta(hours=12)
MOST_FOR_A_TOKEN = 200  # a ward's devices may share one


@dataclass(frozen=True)
class Session:
    token: Token
    ends: datetime
    origin: str | None = None
    """Where the browser was when it signed in, which a proxy may keep from this service."""
    cookie: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    """Each form carries it. Another site can make a browser send the cookie, but cannot read this."""

    @property
    def seconds_left(self) -> int:
        return int((self.ends - datetime.now(UTC)).total_seconds())


class Sessions:
    def __init__(self) -> None:
        self._open: dict[str, Session] = {}

    def open(self, token: Token, origin: str | None = None) -> Session:
        same = [each for each in self._open.values() if each.token.id == token.id]
        for ended in [each for each in self._open.values() if each.seconds_left < 0] + same[:-MOST_FOR_A_TOKEN]:
            self.close(ended.cookie)
        latest = datetime.now(UTC) + LONGEST
        session = Session(token, min(token.expires or latest, latest), origin)
        self._open[session.cookie] = session
        return session

    def find(self, cookie: str) -> Session | None:
        session = self._open.get(cookie)
        return session if session and session.seconds_left >= 0 else None

    def close(self, cookie: str) -> None:
        self._open.pop(cookie, None)
