"""A rate limit in bounded memory."""

import time
from collections import Counter

MAX_KEYS = 10_000


class Allowance:
    """So many turns for each key in each period. Past MAX_KEYS, new keys share one allowance."""

    def __init__(self, turns: int, seconds: float) -> None:
        self._turns, self._seconds = turns, seconds
        self._taken: Counter[str | None] = Counter()
        self._renewal = 0.0

    def take(self, key: str) -> bool:
        if (now := time.monotonic()) >= self._renewal:
            self._taken.clear()
            self._renewal = now + self._seconds
        account = key if key in self._taken or len(self._taken) < MAX_KEYS else None
        self._taken[account] += 1
        return self._taken[account] <= self._turns
