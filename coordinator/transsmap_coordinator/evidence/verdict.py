"""Did borrowing help? The error with and without the sources, compared row by row."""

from typing import Literal, Self

from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.uncertainty import LEVEL, Estimate, Figure
from transsmap_shared.settings import Settings
from transsmap_shared.thresholds import FEW_PEOPLE, ROWS_FOR_FOLDS
from transsmap_shared.wording import number

Word = Literal["helped", "made no clear difference", "hurt", "too few to judge", "unchecked", "no sources", "no rows"]

SET_SITE = (
    "A source might be a release of these same rows, which would win unfairly. Set `site` to the name that this site "
    "releases under, or to a new name if it makes no release, and fit again."
)
_TRIFLING = 1e-3


class Verdict(Settings):
    """The figures are None for a model that has too few rows to hold any out."""

    word: Word
    metric: str
    with_sources: float | None = None
    alone: float | None = None
    gain: float | None = None
    """The share of the error that borrowing removed; below zero where it added some."""
    gain_low: float | None = None
    gain_high: float | None = None
    events: str = ""
    """How many, in words, for an outcome that has them."""
    lacking: str = ""
    """What the target has too few of. The figures then mean little."""

    @classmethod
    def of(cls, ours: Scored, alone: Scored, events: str, *, sources: bool, checked: bool = True) -> Self:
        gain = gain_of(ours, alone)
        word = "too few to judge" if ours.lacking else word_for(gain) if checked else "unchecked"
        return cls(
            word=word if sources else "no sources",
            metric=ours.outcome.metric,
            with_sources=float(ours.losses.mean()),
            alone=float(alone.losses.mean()),
            gain=gain.value,
            gain_low=gain.low,
            gain_high=gain.high,
            events=events,
            lacking=ours.lacking,
        )

    @property
    def heading(self) -> str:
        others = {
            "no sources": "No source was used",
            "no rows": "The network's model",
            "unchecked": "Borrowing is unchecked",
            "too few to judge": f"Too few {self.lacking} to judge",
        }
        return others.get(self.word, f"Borrowing {self.word}")

    @property
    def sentence(self) -> str:
        return f"{self.heading}. {self.reason}"

    @property
    def reason(self) -> str:
        """What follows the heading."""
        if self.word == "no rows":
            return "It comes from the sources' releases alone, so no rows have tested it. Validate it on your own."
        if self.with_sources is None or self.alone is None:
            return (
                f"The target has fewer than {ROWS_FOR_FOLDS} rows, too few to hold any out. This is the network's "
                "model, updated by those rows. Validate it when more arrive."
            )
        if self.lacking:
            return (
                f"The target has fewer than {FEW_PEOPLE} {self.lacking}, which are too few to "
                f"measure the model's error{'' if self.word == 'no sources' else ', or what the sources add'}."
            )
        held_out = f"On rows held out from the fit{self.events and f', with {self.events}'}, the {self.metric} is"
        if self.word == "no sources":
            return f"{held_out} {number(self.alone)}."
        change = change_in(Estimate(value=self.gain or 0, low=self.gain_low or 0, high=self.gain_high or 0))
        return (
            f"{held_out} {number(self.with_sources)} with the sources and {number(self.alone)} without: a change of "
            f"{change}.{f' {SET_SITE}' * (self.word == 'unchecked')}"
        )


def gain_of(ours: Scored, alone: Scored, level: float = LEVEL) -> Estimate:
    found = Figure.ratio(alone.losses - ours.losses, alone.losses, ours.person).estimate(level)
    return Estimate(value=found.value, low=found.low, high=min(found.high, 1.0))


def change_in(gain: Estimate, level: float = LEVEL) -> str:
    """How the error changes, such as "-4.0% (90% interval -7.5% to -0.5%)"."""
    change = gain.map(lambda share: 0 - share)
    return f"{change.value:+.1%} ({level:.0%} interval {change.span('{:+.1%}'.format)})"


def word_for(gain: Estimate) -> Word:
    if abs(gain.value) <= _TRIFLING or gain.holds(0):
        return "made no clear difference"
    return "helped" if gain.value > 0 else "hurt"
