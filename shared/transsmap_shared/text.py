"""Text as people save and type it."""

import math
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

import charset_normalizer


def decode(content: bytes) -> str | None:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, or None if it is not text."""
    found = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf, preemptive_behaviour=False
    )
    best = min(found, key=lambda match: match.encoding == "cp1252", default=None)  # any bytes pass for cp1252
    return None if best is None else str(best)


def fold(name: str) -> str:
    """The form in which names are compared: letter case, outer spaces and Unicode form do not count."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, with a leading space, or nothing."""
    spellings = {fold(each): each for each in known}
    nearest = get_close_matches(fold(name), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
