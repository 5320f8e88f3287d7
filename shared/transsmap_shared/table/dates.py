"""Dates as people store and type them, as days from 1970. Each cell is read on its own, and none is guessed."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

DAY = timedelta(days=1)
DAYS_IN = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}
EPOCH = datetime(1970, 1, 1)

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = r"(?:[ T:](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?(?: ?(?:Z|[-+]\d\d:?\d\d))?)?"
_NAMED = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_UNMISTAKABLE = [
    re.compile(spelling + _CLOCK, re.IGNORECASE | re.ASCII)
    for spelling in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        rf"(?P<day>\d\d?)[- ]?{_NAMED}[- ]?(?P<year>\d{{4}})",
        rf"{_NAMED} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    )
]
LIKE_A_DATE = re.compile(r"\s*\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}\b")


def as_days(cell: object, pattern: str | None = None) -> float | None:
    """The days from 1 January 1970 to the date in a cell, by the clock on the site's own wall.

    Parameters
    ----------
    cell
        A date, or a text or number that may spell one.
    pattern
        How the site writes dates that could be read two ways, as `strptime` takes it.

    Returns
    -------
    float or None
        The days, or None if the cell is not certainly a date.

    Examples
    --------
    >>> as_days("21.03.2019"), as_days("03/21/19", "%m/%d/%y")
    (17976.0, 17976.0)
    """
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
        return (moment.replace(tzinfo=None) - EPOCH) / DAY
    if not isinstance(cell, str | int | float):
        return None
    text = str(cell).strip().removesuffix(".0")
    if pattern:
        with suppress(ValueError):
            return as_days(datetime.strptime(text, pattern))
    for spelling in _UNMISTAKABLE:
        if found := spelling.fullmatch(text):
            year, day, hour, minute = (int(part or 0) for part in found.group("year", "day", "hour", "minute"))
            month = int(found["month"]) if found["month"].isdigit() else 1 + _MONTHS.index(found["month"].lower())
            with suppress(ValueError):
                moment = datetime(year, month, day, hour, minute)
                return (moment - EPOCH) / DAY + float(found["second"] or 0) / DAY.total_seconds()
    return None
