"""A validation release: a few noisy sums that tell how a network model does on one site's rows."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from transsmap_shared.release.message import Fields, Message, fields_of
from transsmap_shared.release.wire import Day, Guarantee, Name, Release, SequenceNumber, Withdrawal

FEWEST_GROUPS, MOST_GROUPS = 4, 20

Bounded = Annotated[float, Field(gt=-1e100, lt=1e100, strict=True)]
Size = Annotated[float, Field(gt=1e-100, lt=1e100, strict=True)]
Sum = Annotated[float, Field(gt=-1e12, lt=1e12, strict=True)]


class Plan(Fields):
    """How rows are tallied. It follows from the network model and its study, so it is the same at every site."""

    model_config = ConfigDict(strict=False)  # JSON has lists, and no tuples

    centre: Bounded
    spread: Size
    """The groups are equally likely if the prediction, on the link's scale, is normal with this mean and spread."""
    groups: Annotated[int, Field(ge=FEWEST_GROUPS, le=MOST_GROUPS)]
    horizon: Size | None = None
    """For a time to an event, the time by which its risk is judged."""
    clips: tuple[Size, ...] | None = None
    """Where the prediction is not a risk, the largest error that counts in full, in each group."""
    scales: dict[str, tuple[Bounded, Size]]
    """For each column that is not a category, a centre, and the distance from it at which values are cut off."""


class ValidationRelease(Message):
    """Each figure is a sum over the people of the site, plus noise of the standard deviation in `noise`."""

    model_config = ConfigDict(strict=False)

    format: Literal[3]
    validates: Name  # the id of the network model, which the site rebuilt without its own release
    id: Name  # random: says nothing of the rows
    site: Name
    study: Name
    fingerprint: Name
    date: Day
    sequence: SequenceNumber
    privacy: Guarantee
    plan: Plan
    people: Sum
    table: tuple[tuple[Sum, ...], ...]  # a line for each group of predictions, and a column for each class of outcome
    patients: dict[str, tuple[Sum, ...]]  # for each column, its gaps and then its values
    noise: tuple[Size, Size, Size]  # of `people`, `table` and `patients`
    public_key: Name | None = None
    signature: Name | None = None

    @property
    def order(self) -> int:
        return self.sequence

    @model_validator(mode="after")
    def _check(self) -> Self:
        groups, classes = self.plan.groups, 2 if self.plan.clips is None else 3
        if [len(line) for line in self.table] != [classes] * groups or len(self.plan.clips or self.table) != groups:
            raise ValueError("its table does not follow its plan")
        return self


AnyMessage = Release | Withdrawal | ValidationRelease


def read_message(content: str | bytes) -> AnyMessage:
    """Whichever of the three a site sent."""
    fields = fields_of(content)
    kind = Withdrawal if "withdrawn" in fields else ValidationRelease if "validates" in fields else Release
    return kind.from_json(content)
