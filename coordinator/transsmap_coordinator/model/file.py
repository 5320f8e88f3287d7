"""A model as JSON, with a checksum."""

import hashlib
import json
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import to_json

from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.model import older
from transsmap_coordinator.model.audience import notice_of
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_shared.errors import StorageError
from transsmap_shared.settings import Settings

FORMAT = 3
MAX_MODEL_BYTES = 256 << 20


class ModelFile(Settings):
    model: Record
    evidence: Evidence
    appendix: Appendix

    def to_json(self) -> str:
        content = {"format": FORMAT, "notice": notice_of(self.model.rows), **json.loads(self.model_dump_json())}
        return to_json({**content, "checksum": _checksum(content)}, indent=1).decode() + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, origin: str) -> Self:
        try:
            stored = cls.model_validate(_current(json.loads(text), origin))
            for predictor in filter(None, [stored.model.predictor, stored.appendix.alone]):
                predictor.check_against(stored.model.study)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as cause:
            where = ".".join(map(str, cause.errors()[0]["loc"])) if isinstance(cause, ValidationError) else ""
            raise StorageError(
                f"{origin} is not a transsmap model, or is damaged{where and f' at {json.dumps(where[:80])}'}. "
                "Give the file that `transsmap fit` wrote, or fit again."
            ) from None
        return stored


def _checksum(content: dict[str, Any]) -> str:
    """Of the values in their order, so that spaces, line ends and escapes do not count."""
    return hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()


def _current(file: dict[str, Any], origin: str) -> dict[str, Any]:
    """The fields of a `ModelFile`, from a file of any format."""
    if file["format"] == 1 and file.keys() == {"format", "model", "evidence"}:
        return older.from_format_1(file["model"], file["evidence"])
    if file["format"] > FORMAT:
        raise StorageError(f"{origin} is a model in a format newer than {FORMAT}. Upgrade transsmap.")
    if file.pop("checksum") != _checksum(file):
        raise StorageError(
            f"{origin} is damaged: it was changed after it was saved, so its checksum does not match. "
            "Copy it again from where it was fitted, or fit again."
        )
    file.pop("notice", None)
    return older.from_format_2(**file) if file.pop("format") == 2 else file
