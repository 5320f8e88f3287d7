"""The SQL expressions of `derive` and `where`. polars parses them, and only the operations listed here are run.

Differential privacy needs a row's result to depend on that row alone, and no error to depend on any row. So every
operation works cell by cell, on floats or on text, and one that fails gives a missing value. Whether a column is read
as numbers, dates or text follows from the expression, never from its cells.
"""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, Literal

import numpy as np
import polars as pl

from transsmap_shared.table.dates import as_days

MAX_CHARACTERS = 1000
MAX_PARTS = 1000
"""Of an expression with the derived columns that it names written out."""
MAX_DEPTH = 100

Kind = Literal["number", "moment", "text", "cast"]
"""How a column is read. A moment is a number or a date, as on either side of a minus sign. Under CAST, a cell that is
no number is a gap."""

_ONE_ROW = (
    "An expression sees one row at a time, and may use + - * / %, comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, "
    "IS NULL, CASE, COALESCE, NULLIF, LEAST, GREATEST, ABS, SIGN, ROUND, FLOOR, CEIL, POWER, SQRT, EXP, LN, LOG10, "
    "YEAR, MONTH, LOWER, UPPER, TRIM, SUBSTR and ||."
)
_TOO_LARGE = "it is too large or too deeply nested. Derive its parts first, under names of their own."


def _year_or_month(unit: Literal["Y", "M"], days: Any) -> Any:
    whole = np.floor(np.nan_to_num(days).clip(-1e12, 1e12)).astype("datetime64[D]").astype(f"datetime64[{unit}]")
    return 0 * days + (1970 + whole.astype(int) if unit == "Y" else 1 + whole.astype(int) % 12)


# True is 1, false is 0, and NaN is SQL's NULL.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Plus": np.add,
    "Minus": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Rem": np.fmod,
    "Generic": lambda base, power: base**power + 0 * base * power,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": lambda value, base: np.log(value) / np.log(base),
    "Abs": np.abs,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": lambda value, places: np.trunc(value * 10**places + np.copysign(0.5, value)) / 10**places,
    "Whole": np.trunc,
    "ToFloat": np.positive,
    "And": lambda a, b: np.where((a == 0) | (b == 0), 0, 1 + 0 * a * b),
    "Or": lambda a, b: np.where((abs(a) > 0) | (abs(b) > 0), 1, 0 * a * b),
    "Not": lambda a: (a == 0) + 0 * a,
    "MinHorizontal": lambda *values: reduce(np.fmin, values),
    "MaxHorizontal": lambda *values: reduce(np.fmax, values),
    "Year": lambda days: _year_or_month("Y", days),
    "Month": lambda days: _year_or_month("M", days),
}
_ORDERS = {"Lt": operator.lt, "LtEq": operator.le, "Gt": operator.gt, "GtEq": operator.ge}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Eq": operator.eq,
    "EqValidity": pl.Series.eq_missing,
    "NotEqValidity": pl.Series.ne_missing,
    **_ORDERS,
}
_TEXT: dict[str, Callable[..., pl.Series]] = {
    "Lowercase": lambda text: text.str.to_lowercase(),
    "Uppercase": lambda text: text.str.to_uppercase(),
    "StripChars": lambda text, characters: text.str.strip_chars(characters),
    "Slice": lambda text, start, length: text.str.slice(int(start), length if length is None else int(length)),
}
_MATCHES: dict[str, Callable[[str], str]] = {
    "StartsWith": lambda text: f"^{pl.escape_regex(text)}",
    "EndsWith": lambda text: f"{pl.escape_regex(text)}$",
    "Contains": pl.escape_regex,
    "Matches": str,
}
_PICKS = ("Ternary", "Coalesce")
_ALLOWED = {*_ARITHMETIC, *_COMPARISONS, *_TEXT, *_MATCHES, *_PICKS, "IsIn", "IsNull", "IsNotNull"}
_KEEP_DATES = ("Plus", "Minus", "MinHorizontal", "MaxHorizontal", "Floor")


@dataclass(frozen=True)
class Node:
    """An operation on its `parts`; or a Column, a Literal or a Date, whose `value` is a name, a constant or days."""

    does: str
    parts: tuple["Node", ...] = ()
    value: Any = None

    def walk(self, depth: int = 0) -> Iterator["Node"]:
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_LARGE)
        yield self
        for part in self.parts:
            yield from part.walk(depth + 1)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.does == "Column"))

    @property
    def conditions(self) -> list["Node"]:
        """What AND joins."""
        return [each for part in self.parts for each in part.conditions] if self.does == "And" else [self]

    @property
    def kind(self) -> Kind | None:
        """None where it takes the kind that its place calls for, as a bare column does."""
        if self.does == "Column" or (self.does == "Literal" and self.value is None):
            return None
        if self.does in _PICKS:
            return _kind_among(self.parts[self.does == "Ternary" :])
        if self.does == "Literal" and isinstance(self.value, str):
            return "moment" if "-" in self.value and as_days(self.value) is not None else "text"
        if self.does in _TEXT or self.does == "Text" or (self.does == "Plus" and self.parts[0].kind == "text"):
            return "text"
        return "moment" if self.does in ("Date", *_KEEP_DATES) else "number"

    def rewritten(self, change: Callable[["Node"], "Node"]) -> "Node":
        """With what `change` gives in the place of each part, from the innermost out."""
        return change(replace(self, parts=tuple(part.rewritten(change) for part in self.parts)))

    def checked(self, kind: Kind | None) -> "Node":
        """Raises ValueError if it could fail, which a trial on no rows shows."""
        if any(count > MAX_PARTS for count, _ in enumerate(self.walk())):
            raise ValueError(_TOO_LARGE)
        self.reads(kind or self.kind or "text")
        return self

    def reads(self, kind: Kind) -> list[tuple[str, Kind]]:
        """Each column that it reads to give that kind of result, and how."""
        found = []

        def nothing(name: str, how: Kind) -> pl.Series:
            found.append((name, how))
            return pl.Series([], dtype=pl.String if how == "text" else pl.Float64)

        try:
            Evaluation(0, nothing).of(self, kind)
        except (TypeError, OverflowError, pl.exceptions.PolarsError):
            raise ValueError(f"one of its functions has the wrong arguments. {_ONE_ROW}") from None
        return list(dict.fromkeys(found))


def _kind_among(nodes: tuple[Node, ...]) -> Kind | None:
    kinds = {node.kind for node in nodes}
    order: tuple[Kind, ...] = ("text", "number", "moment")
    return next((kind for kind in order if kind in kinds), None)


@dataclass(frozen=True)
class Evaluation:
    """Works out expressions on `rows` rows, whose columns `read` gives. Dates count from `shift` days before 1970."""

    rows: int
    read: Callable[[str, Kind], pl.Series]
    shift: float = 0

    def of(self, node: Node, kind: Kind) -> pl.Series:
        """Text or floats, as `kind` says, with null where a value is missing."""
        own = node.kind
        if node.does == "Column":
            return self.read(node.value, kind)
        if node.does == "Literal" and (node.value is None or (kind == "text" and isinstance(node.value, str))):
            return pl.repeat(node.value, self.rows, dtype=pl.String if kind == "text" else pl.Float64, eager=True)
        if own == "text" and kind != "text":
            raise ValueError("it has text where a number belongs. Write numbers bare, and dates as '2020-12-31'.")
        if node.does in _PICKS:
            picks = [self.of(part, kind) for part in node.parts[node.does == "Ternary" :]]
            if node.does == "Coalesce":
                return reduce(lambda first, second: first.zip_with(first.is_not_null(), second), picks)
            return picks[0].zip_with(self.of(node.parts[0], "number").fill_null(0) != 0, picks[1])
        if own == "text":
            return self._text(node)
        numbers = pl.Series(self._numbers(node, kind), dtype=pl.Float64)
        numbers = numbers.set(~numbers.is_finite().fill_null(False), None)
        return numbers.cast(pl.String).str.strip_suffix(".0") if kind == "text" else numbers

    def _text(self, node: Node) -> pl.Series:
        first = self.of(node.parts[0], "text")
        if node.does == "Plus":
            return first + self.of(node.parts[1], "text")
        return first if node.does == "Text" else _TEXT[node.does](first, *map(_constant, node.parts[1:]))

    def _numbers(self, node: Node, kind: Kind) -> Any:
        does, parts = node.does, node.parts
        if does in ("Literal", "Date"):
            days = as_days(node.value) if isinstance(node.value, str) else node.value
            return np.full(self.rows, float(days or 0) + self.shift * (node.kind == "moment"))
        if does == "Number":
            how: Kind = "cast" if parts[0].does == "Column" else "text" if parts[0].kind == "text" else "number"
            return self.of(parts[0], how).cast(pl.Float64, strict=False)
        if does in _ARITHMETIC:
            between_two = does == "Minus" and parts[1].kind != "number" and parts[0].kind != "number"
            dated = between_two or does in ("Year", "Month") or (does in _KEEP_DATES and kind == "moment")
            values = [self.of(part, "moment" if dated else "number").to_numpy() for part in parts]
            with np.errstate(all="ignore"):
                return _ARITHMETIC[does](*([values[0] - self.shift] if does in ("Year", "Month") else values))
        return self._truths(node).cast(pl.Float64)

    def _truths(self, node: Node) -> pl.Series:
        does, parts = node.does, node.parts
        if does in _MATCHES:
            return self.of(parts[0], "text").str.contains("(?i)" + _MATCHES[does](_constant(parts[1])))
        if does in ("IsNull", "IsNotNull"):
            return self.of(parts[0], parts[0].kind or "text").is_null() == (does == "IsNull")
        kind = _kind_among(parts) or "moment"
        if does in _ORDERS and any(part.kind == "text" and re.match(r"[-+.]?\d", part.value or "") for part in parts):
            raise ValueError("it would compare digits as text. Write numbers bare, and dates as '2020-12-31'.")
        first, *others = (self.of(part, kind) for part in parts)
        if kind == "text":  # as for a level, letter case does not count
            first, *others = (each.str.normalize("NFKC").str.to_lowercase() for each in (first, *others))
        compare = _COMPARISONS["Eq" if does == "IsIn" else does]
        return pl.Series(reduce(operator.or_, (compare(first, other) for other in others)))


def _constant(node: Node) -> Any:
    if node.does != "Literal":
        raise ValueError("after its first argument, a function on text takes constants only.")
    return node.value


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """A SQL expression as a tree of allowed operations.

    Parameters
    ----------
    text
        As polars reads it.

    Returns
    -------
    Node
        The tree. A ValueError says what is wrong with the expression.

    Examples
    --------
    >>> parse("weight / power(height / 100, 2)").columns
    ('weight', 'height')
    """
    if len(text) > MAX_CHARACTERS or _copies(text) > 4 * MAX_PARTS:
        raise ValueError(_TOO_LARGE + f" The limit is {MAX_CHARACTERS:,} characters." * (len(text) > MAX_CHARACTERS))
    if re.search(r"\bselect\b|read_(csv|ipc|json|parquet)", text, re.IGNORECASE):  # polars would run it as it parses
        raise ValueError(f"it holds a query. {_ONE_ROW}")
    try:
        return _node(json.loads(pl.sql_expr(text).meta.serialize(format="json")))
    except RecursionError:
        raise ValueError(_TOO_LARGE) from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as cause:
        reason = str(cause).partition("\n")[0]
        raise ValueError(
            f"it cannot be read as SQL ({reason}). Put text in 'single quotes', and a column whose name has a space "
            "or a sign in `backticks`. For a power, write power(x, 2)."
        ) from None


def _copies(text: str) -> int:
    """At most how often the parser repeats an operand, as it writes BETWEEN, NULLIF, IN and CASE x WHEN out."""
    twice = re.findall(r"(?i)\b(between|nullif)\b", text)
    often = re.findall(r"(?i)\bcase\b(?!\s+when\b)|\bin\b\s*(?!\s|\([-\d.,\s]*\)|\(\s*('[^']*'[\s,]*)*\))[(/-]", text)
    return int(2 ** len(twice) * (1 + len(re.findall(r"(?i),|\bwhen\b", text))) ** len(often))


def _node(tree: Any) -> Node:
    """From polars' own tree. What is not recognised is refused, also in a version of polars that is yet to come."""
    match tree:
        case {"Column": str(name)}:
            return Node("Column", value=name)
        case {"Literal": {"Dyn": literal} | {"Scalar": literal}}:
            return _literal(literal)
        case {"Cast": {"expr": inner, "dtype": {"Literal": "String"}}}:
            return Node("Text", (_node(inner),))
        case {"Cast": {"expr": inner, "dtype": {"Literal": "Date"}}}:
            return Node("Floor", (_node(inner),))
        case {"Cast": {"expr": inner, "dtype": {"Literal": "Boolean"}}}:
            return _node(inner)
        case {"Cast": {"expr": inner, "dtype": {"Literal": "Float64" | "Float32"}}}:
            return Node("Number", (_node(inner),))
        case {"Cast": {"expr": {"Function": {"function": {"TemporalExpr": _}}} as inner}}:
            return _node(inner)
        case {"Cast": {"expr": inner, "dtype": {"Literal": "Int32" | "Int64"}}}:
            return Node("Whole", (Node("Number", (_node(inner),)),))
        case {"BinaryExpr": {"left": left, "op": does, "right": right}} if does in _ALLOWED:
            return Node(does, (_node(left), _node(right)))
        case {"Ternary": {"predicate": test, "truthy": first, "falsy": second}}:
            return Node("Ternary", (_node(test), _node(first), _node(second)))
        case {"Function": {"input": inputs, "function": function}}:
            return _function(function, tuple(map(_node, inputs)))
        case {"Alias": [_, name]}:
            raise ValueError(f"{name!r} follows without an operator. Put a name that has a space in `backticks`.")
    raise ValueError(f"it looks at other rows, or uses an operation that is not allowed. {_ONE_ROW}")


def _function(function: Any, parts: tuple[Node, ...]) -> Node:
    match function:
        case {"Sql": {"Round": {"decimals": places}}}:
            return Node("Round", (*parts, Node("Literal", value=places)))
        case {"Sql": {"IsIn": {"nulls_equal": False}}} if parts[1].does == "List":
            return Node("IsIn", (parts[0], *parts[1].parts))
        case {"StringExpr": {"Contains": {"literal": literal}}}:
            return Node("Contains" if literal else "Matches", parts)
        case {"TemporalExpr": {"DateDiff": "Day"}}:
            return Node("Minus", tuple(Node("Floor", (part,)) for part in reversed(parts)))
        case (
            str(does)
            | {"Sql": {"Binary": str(does)} | str(does)}
            | {"Pow": str(does)}
            | {"Boolean": str(does)}
            | {"StringExpr": str(does)}
            | {"TemporalExpr": str(does)}
        ) if does in _ALLOWED:
            return Node(does, parts)
    raise ValueError(f"it looks at other rows, or uses an operation that is not allowed. {_ONE_ROW}")


def _literal(literal: Mapping[str, Any]) -> Node:
    match literal:
        case {"Null": _}:
            return Node("Literal")
        case {"Int": value} | {"Float": value} | {"Boolean": value} | {"String": value}:
            return Node("Literal", value=value)
        case {"Decimal": [digits, _, places]}:
            return Node("Literal", value=digits / 10**places)
        case {"Date": days}:
            return Node("Date", value=days)
        case {"Datetime": [microseconds, "Microseconds", None]}:
            return Node("Date", value=microseconds / 86_400e6)
        case {"List": packed}:
            items = pl.read_ipc_stream(bytes(packed)).to_series()
            items = items.cast(pl.Float64 if items.dtype.is_numeric() or items.dtype == pl.Boolean else pl.String)
            return Node("List", tuple(Node("Literal", value=item) for item in items))
    raise ValueError(f"it has a kind of constant that is not allowed. Count time in days. {_ONE_ROW}")
