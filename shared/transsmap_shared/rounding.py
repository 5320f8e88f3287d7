"""Round numbers to store in place of a mean or an extreme, which belong to the people behind them."""

from math import floor, log10, ulp

_STEPS_ACROSS = 8


def significant(value: float, digits: int = 3) -> float:
    """To so many significant digits, by way of text, so that every machine gives the same."""
    return float(f"{value:.{digits}g}")


def round_step(size: float) -> float:
    """The largest of 1, 2 and 5 times a power of ten that is not above `size`."""
    first, _, power = f"{max(size, 1e-300):.12e}".partition("e")
    return float(f"{max(digit for digit in (1, 2, 5) if digit <= float(first))}e{power}")


def rounded(value: float, step: float) -> float:
    """The nearest multiple of a round step, without binary dust: 0.3, not 0.30000000000000004."""
    return round(round(value / step) * step, -floor(log10(step))) + 0.0


def roughly(value: float, within: float) -> float:
    """Rounded to a step of `within` at most. With none, the value stays."""
    return rounded(float(value), round_step(float(within))) if within > ulp(value) else float(value)


def round_above(value: float, step: float) -> float:
    """The next multiple of a round step, so never the value itself."""
    step = max(step, round_step(16 * ulp(value)))
    nearest = rounded(value, step)
    return nearest if nearest > value else rounded(nearest + step, step)


def round_below(value: float, step: float) -> float:
    return 0.0 - round_above(-value, step)


def round_range(low: float, high: float, *, log: bool = False) -> tuple[float, float]:
    """Round limits strictly beyond a column's extremes, by up to an eighth of its width. Zero stays.

    With `log`, the values are positive, and that eighth is measured on their logarithm.
    """
    if low == high:
        return low, high
    share = min((log10(high) - log10(low)) * 2.3 / _STEPS_ACROSS, 0.5) if log else 0.0
    down, up = (round_step(end * share if log else (high - low) / _STEPS_ACROSS) for end in (low, high))
    return low and round_below(low, down), high and round_above(high, up)
