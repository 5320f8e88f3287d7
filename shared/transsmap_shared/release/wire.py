"""Everything that can leave a site: a release, or its withdrawal. Each holds these fields and nothing else."""

import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from transsmap_shared.release.message import FORMAT as FORMAT
from transsmap_shared.release.message import MAX_RELEASE_BYTES as MAX_RELEASE_BYTES
from transsmap_shared.release.message import Day as Day
from transsmap_shared.release.message import Fields, Message
from transsmap_shared.release.message import Name as Name
from transsmap_shared.release.message import Positive as Positive
from transsmap_shared.release.message import SequenceNumber as SequenceNumber
from transsmap_shared.release.schedule import Figures, Number, Schedule
from transsmap_shared.release.sequence import next_sequence

COMPETING = "competing/"
"""Before the name of each coefficient of the competing hazard."""


class Guarantee(Fields):
    """(ε, δ)-differential privacy for adding or removing one person, which ρ-zCDP implies."""

    epsilon: Positive
    delta: Annotated[Positive, Field(lt=1)]
    rho: Positive


class Release(Message):
    """A site's shared coefficients for one study, as `transsmap.release` or an agent makes them.

    Format 1 has no sequence, errors, exact or meanings, and format 2 has no people or baseline.

    Attributes
    ----------
    site, study, date : str
        Who made it, for which study, and on which day.
    kind : str
        How it is protected: "private", "blurred" or "exact".
    coefficients : dict
        By the term's name, with None for one that is withheld or absent. A small site's private coefficients are shrunk
        toward zero.
    errors : dict or None
        Their standard errors, which include that shrinkage. A blurred release has none.
    people : int or None
        The number of people, with noise. An exact release has none.
    epsilon, delta : float or None
        The guarantee of a private release.

    Examples
    --------
    >>> release = transsmap.Release.load("inbox/leeds.json")
    >>> release.site, release.kind, release.epsilon
    ('leeds', 'private', 3.0)
    """

    format: Literal[1, 2, 3]
    id: Name  # random: says nothing of the rows
    site: Name
    study: Name
    fingerprint: Name  # a hash of the study's terms, not of the rows
    date: Day
    sequence: SequenceNumber | None = None
    coefficients: dict[str, FiniteFloat | None]  # None where withheld
    errors: dict[str, Positive | None] | None = None  # standard errors
    baseline: dict[str, Number] | None = None  # if shared: the intercept or log hazards, at `figures.centres`
    people: Annotated[int, Field(ge=1, le=10**12)] | None = None  # a noisy count
    exact: bool = False  # with no noise
    privacy: Guarantee | None = None
    figures: Figures | None = None
    schedules: Annotated[list[Schedule], Field(min_length=1, max_length=2)] | None = None  # one for each hazard
    meanings: dict[str, Name] | None = None  # a hash of each term's definition, to name the one that differs
    public_key: Name | None = None  # Ed25519, in base64
    signature: Name | None = None  # of `signed_bytes`, in base64

    @property
    def kind(self) -> Literal["private", "blurred", "exact"]:
        """Only a private release carries a proof. Format 1 added no noise to the others."""
        return "private" if self.privacy else "exact" if self.exact or self.format == 1 else "blurred"

    @property
    def epsilon(self) -> float | None:
        """The ε of a private release, and None for the other kinds."""
        return self.privacy.epsilon if self.privacy else None

    @property
    def delta(self) -> float | None:
        """The δ of a private release, and None for the other kinds."""
        return self.privacy.delta if self.privacy else None

    def for_hazard(self, competing: bool) -> Self:
        """The part for the event's hazard, or for the competing one, under the study's plain names."""
        parts = {
            field: {k.removeprefix(COMPETING): v for k, v in named.items() if k.startswith(COMPETING) == competing}
            for field in ("coefficients", "errors", "baseline")
            if (named := getattr(self, field))
        }
        return self.model_copy(update=parts | {"schedules": (self.schedules or [])[competing:][:1] or None})

    @property
    def order(self) -> int:
        """Higher for a site's later release. Format 1 goes by its date, and comes before all later formats."""
        return self.sequence or datetime.date.fromisoformat(self.date).toordinal()

    def reissued(self, after: int = 0) -> Self:
        """The same coefficients, unsigned, as the site's newest release: later than the order `after`."""
        anew = {"format": FORMAT, "sequence": next_sequence(max(after, self.order)), "exact": self.kind == "exact"}
        return self.model_copy(update=anew | {"public_key": None, "signature": None})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.format == 1 and (self.sequence or self.errors or self.exact or self.meanings):
            raise ValueError("format 1 has no sequence, errors, exact or meanings")
        if self.format < 3 and (self.people or self.baseline or self.figures or self.schedules):
            raise ValueError("formats 1 and 2 have no people, baseline, figures or schedules")
        if self.format > 1 and not self.sequence:
            raise ValueError("it has no sequence")
        if self.errors is not None and self.errors.keys() != self.coefficients.keys():
            raise ValueError("'errors' must name the same terms as 'coefficients'")
        if self.exact and self.privacy:
            raise ValueError("a private release cannot be exact")
        described = self.privacy and self.people and self.figures and self.schedules
        if (self.baseline or self.figures or self.schedules) and not described:
            raise ValueError("only a private release has a baseline, figures and schedules, and they go together")
        return self


class Withdrawal(Message):
    """A site takes back every release of a study that comes before `sequence`."""

    format: Literal[2]
    withdrawn: Name  # the id of the last of them
    site: Name
    study: Name
    sequence: SequenceNumber
    public_key: Name | None = None
    signature: Name | None = None

    @property
    def order(self) -> int:
        return self.sequence

    @classmethod
    def of(cls, release: Release) -> Self:
        later = next_sequence(release.order)
        return cls(format=2, withdrawn=release.id, site=release.site, study=release.study, sequence=later)
