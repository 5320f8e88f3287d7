"""How a signed message is written and read. Its fields are in `wire`."""

import datetime
import json
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, ValidationError
from pydantic_core import from_json

from transsmap_shared.errors import ReleaseError
from transsmap_shared.files import PathLike, read_small, write_atomically

FORMAT = 3
MAX_RELEASE_BYTES = 1 << 20


def _in_the_calendar(day: str) -> str:
    datetime.date.fromisoformat(day)
    return day


Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\p{C}\p{Zl}\p{Zp}]+$")]
"""One short line of printable text."""

Day = Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"), AfterValidator(_in_the_calendar)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
SequenceNumber = Annotated[int, Field(gt=0, lt=2**53)]  # from the clock: says nothing of the rows


class Fields(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class Message(Fields):
    """A field at its default is never written, so a newer field leaves an older signature valid."""

    def signed_bytes(self) -> bytes:
        """What the signature covers: every other field, in one spelling."""
        fields = self.model_dump(exclude={"signature"}, exclude_defaults=True)
        return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_defaults=True) + "\n"

    def save(self, path: PathLike) -> None:
        """Write it as a JSON file, to send to its readers.

        Parameters
        ----------
        path
            The file to write.

        Examples
        --------
        >>> release.save("leeds.json")
        """
        write_atomically(path, self.to_json().encode(), private=False)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read it from its JSON file. A signature is checked later, when a fit takes it as a source.

        Parameters
        ----------
        path
            The file.

        Returns
        -------
        Release
            Or the other kind of message that this is called on.

        Raises
        ------
        ReleaseError
            If the file is missing, too large or malformed.

        Examples
        --------
        >>> release = transsmap.Release.load("inbox/leeds.json")
        """
        return cls.from_json(read_small(path, MAX_RELEASE_BYTES, ReleaseError))

    @classmethod
    def from_json(cls, content: str | bytes) -> Self:
        """Read what another site sent. An error repeats none of it but a field's name."""
        try:
            return cls.model_validate(fields_of(content))
        except ValidationError as cause:
            problem = cause.errors()[0]
            where = ".".join(map(str, problem["loc"]))[:60] or "release"
            what = "unknown field" if problem["type"] == "extra_forbidden" else problem["msg"]
            raise ReleaseError(
                f"The release is invalid at {where!r}: {what.removeprefix('Value error, ')}. "
                "The source must make it again with transsmap."
            ) from None


def fields_of(content: str | bytes) -> dict[str, Any]:
    raw = content.encode() if isinstance(content, str) else content
    try:
        fields = from_json(raw.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise ReleaseError("The release is not JSON with fields. Ask the source to send it again.")
    if type(version := fields.get("format")) is int and version > FORMAT:
        raise ReleaseError(f"The release has a format newer than {FORMAT}. Upgrade transsmap here.")
    return fields
