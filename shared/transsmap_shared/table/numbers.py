"""Numbers as people type them: 1.5, 1,5, 1,234.5, 1.234,5, 1 234 and 1'234."""

import re
import unicodedata
from typing import Literal

Mark = Literal[".", ","]
OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}

EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""One mark before three digits, which may be a decimal mark or a thousands separator."""


def _pattern(decimal: str, group: str) -> str:
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{2,3}})*{gap}[0-9]{{3}}" for gap in (group, "[ '’]"))
    whole = rf"(?:[0-9]+|{grouped})"
    return rf"^[-+]?(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


WRITTEN_WITH: dict[Mark, str] = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
"""What a number looks like under each decimal mark."""

_MATCHERS = {mark: re.compile(pattern).match for mark, pattern in WRITTEN_WITH.items()}
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_LONGEST = 400


def readings(text: str) -> dict[Mark, float]:
    """The number that `text` is under each decimal mark that allows it."""
    if len(text) > _LONGEST:
        return {}
    if text.isascii() and text.isdigit():
        return dict.fromkeys(WRITTEN_WITH, float(text))
    text = text.strip() if text.isascii() else _plain(text)
    return {mark: float(text.translate(_TO_PLAIN[mark])) for mark, match in _MATCHERS.items() if match(text)}


def _plain(text: str) -> str:
    # Only spaces, wide forms and the minus sign: NFKC on the whole would turn 10² into 102.
    kept = (c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
    return "".join(kept).replace("−", "-").strip()
