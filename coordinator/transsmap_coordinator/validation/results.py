"""What a validation found, and how it reads."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from pydantic import Field

from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.scores import Bin, Survival
from transsmap_coordinator.evidence.uncertainty import LEVEL, Estimate
from transsmap_coordinator.evidence.verdict import change_in, word_for
from transsmap_coordinator.validation.decisions import NetBenefit
from transsmap_shared.settings import Settings
from transsmap_shared.thresholds import FEW_PEOPLE, ROWS_FOR_FOLDS
from transsmap_shared.wording import Block, Heading, Listing, Note, counted, in_terminal, number, plain

TRAINING_ROWS = "These look like the rows that the model was fitted on, so the error is understated. Use new rows."

Word = Literal["as expected", "worse than expected", "better than expected", "unclear"]
_percent = "{:.1%}".format


class Performance(Settings):
    """On all the new rows, or on a subgroup. Intervals are by person where there is an `id`."""

    rows: int
    people: int
    events: int | None
    counts: Counts = Field(exclude=True)
    lacking: str
    """What there are too few of to judge by, if anything."""
    metric: str
    error: Estimate
    gain: Estimate | None
    """The share of the target's own model's error that borrowing removes, as in the verdict."""
    observed_mean: float
    predicted_mean: float
    bias: Estimate
    """Predicted minus observed, on the outcome's own scale: calibration in the large."""
    calibration_slope: Estimate | None
    calibration_intercept: Estimate | None
    coverage: Estimate | None
    """The share of outcomes inside their 90% prediction interval. None where a risk is predicted."""
    auc: Estimate | None
    concordance: Estimate | None
    brier: Estimate | None
    hazard_drift: Estimate | None
    """How much the calibration slope grows from the first event to the last: 0 under proportional hazards."""
    at: float | None
    when: str = Field(exclude=True)
    """The horizon with its unit, such as " by 30 days", or nothing."""
    basis: str = ""
    """What a risk by a time allows for: late entry, and which competing causes."""
    level: float
    """Of every interval."""
    threshold: float | None
    sensitivity: Estimate | None = None
    specificity: Estimate | None = None
    ppv: Estimate | None = None
    npv: Estimate | None = None

    @property
    def doubt(self) -> str:
        """Why these rows are too few to judge by, if they are."""
        if self.lacking:
            return f"Fewer than {FEW_PEOPLE} {self.lacking} are too few to judge by."
        return f"Fewer than {ROWS_FOR_FOLDS} people are too few to judge by." * (self.people < ROWS_FOR_FOLDS)

    @property
    def _compared(self) -> str:
        """What the gain is of."""
        return "error" if self.at is None else "deviance"

    def table(self, expected: Mapping[str, float | None] | None = None) -> Listing:
        """The figures that apply, with a last column for what is `expected` of them, if anything."""

        def line(name: str, key: str, write: Callable[[float], str] = number, sign: int = 1) -> list[list[str]]:
            if getattr(self, key) is None:
                return []
            found, aim = getattr(self, key).map(lambda value: 0 + sign * value), (expected or {}).get(key)
            return [[name, write(found.value), found.span(write), "" if aim is None else write(aim)]]

        when = self.when
        what, cut = "risk" if when else "mean", f" at {self.threshold or 0:g}"
        header = ["", "New rows", f"{self.level:.0%} interval", *(["Expected"] if expected else [])]
        rows = [
            *(line("Concordance", "concordance") or line(self.metric.capitalize(), "error")),
            *line(f"Change in {self._compared} from borrowing", "gain", "{:+.1%}".format, -1),
            *line("AUC", "auc"),
            *line(f"Brier score{when}", "brier"),
            *line(f"Inside their {LEVEL:.0%} interval", "coverage", _percent),
            [f"Observed {what}{when}", number(self.observed_mean), "", ""],
            [f"Predicted {what}{when}", number(self.predicted_mean), "", ""],
            *line("Predicted minus observed", "bias"),
            *line("Calibration intercept", "calibration_intercept"),
            *line("Calibration slope", "calibration_slope"),
            *line("Its change over follow-up", "hazard_drift"),
            *line(f"Sensitivity{cut}", "sensitivity", _percent),
            *line(f"Specificity{cut}", "specificity", _percent),
            *line("Positive predictive value", "ppv", _percent),
            *line("Negative predictive value", "npv", _percent),
        ]
        return Listing(header, [row[: len(header)] for row in rows], len(header) - 1)


class Validation(Performance):
    """As confidential as the rows."""

    word: Word
    miscalibration: str
    """How the predictions plainly depart from the outcomes, in a sentence, if they do."""
    expected_error: float | None
    """None for a model that was never cross-validated."""
    ratio: Estimate | None
    """Of the error to the expected one, allowing for chance in both."""
    expected_auc: float | None
    expected_concordance: float | None
    expected_brier: float | None
    incomplete: int
    """Rows left out for a missing value."""
    filled: int
    outside: int
    """Rows beyond the training range. They are scored like the rest."""
    training_rows: bool
    """Whether these look like the rows that the model was fitted on."""
    by: str | None
    groups: dict[str, Performance]
    calibration: tuple[Bin, ...]
    survival: tuple[Survival, ...]
    decision_curve: tuple[NetBenefit, ...]

    @property
    def sentence(self) -> str:
        found = f"is {number(self.error.value)}. The model was not cross-validated, so only calibration is judged."
        if ratio := self.ratio:
            interval = f"{self.level:.0%} interval {ratio.span()}"
            found = f"is {number(ratio.value)} times what cross-validation expected ({interval})."
        return f"On {self.counts.words}, the {self.metric} {found} {self.doubt or self.miscalibration}".strip()

    @property
    def caution(self) -> str:
        return TRAINING_ROWS * self.training_rows

    @property
    def borrowing(self) -> str:
        if self.gain is None:
            return ""
        if self.lacking:
            return f"There are too few {self.lacking} to judge what the sources add."
        change = f"the {self._compared} changes by {change_in(self.gain, self.level)}"
        return f"Borrowing {word_for(self.gain)}: against the target's own model, {change}."

    @property
    def expected(self) -> dict[str, float | None]:
        """What cross-validation expected of each figure, or else what a right model has."""
        expected = {name: getattr(self, f"expected_{name}") for name in ("error", "auc", "concordance", "brier")}
        ideal = {"coverage": LEVEL, "bias": 0, "calibration_intercept": 0, "calibration_slope": 1, "hazard_drift": 0}
        return expected | ideal

    @property
    def notes(self) -> list[str]:
        notes = [self.basis] * bool(self.basis)
        if not (self.doubt or self.bias.holds(0)):
            notes.append(f"The predictions run {'high' if self.bias.value > 0 else 'low'} on these rows.")
        if not self.doubt and self.hazard_drift and not self.hazard_drift.holds(0):
            notes.append("The calibration slope changes over follow-up, so the hazards may not be proportional.")
        if self.brier and not (self.auc or self.at is not None):
            notes.append("An AUC needs rows with the event and rows without it.")
        return notes

    @property
    def tallies(self) -> dict[str, int]:
        """The rows that were not scored as they stand, by what became of them."""
        tallies = {
            "Scored with a missing predictor filled in": self.filled,
            "Left out for a missing value": self.incomplete,
            "Scored, though outside the training range": self.outside,
        }
        return {what: count for what, count in tallies.items() if count}

    def __str__(self) -> str:
        return in_terminal(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        yield f"{self.word.capitalize()}. {self.sentence}"
        yield Note(self.borrowing)
        yield Note(self.caution)
        yield self.table(self.expected)
        yield from map(Note, self.notes)
        yield from (Note(f"{what}: {counted(count, 'row')}.") for what, count in self.tallies.items())
        if shown := [each for each in self.decision_curve if each.threshold in (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)]:
            header = ["Net benefit if acting at", "Model", "Treat all", "Target alone" * bool(self.gain)]
            yield Listing(header, [each.line for each in shown], 3)
        for name, group in self.groups.items():
            yield Heading(f"{plain(self.by or '')} = {plain(name)}: {group.counts.words}. {group.doubt}")
            yield group.table()
