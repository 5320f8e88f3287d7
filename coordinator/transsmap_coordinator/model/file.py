"""A model as JSON, with a checksum."""

import hashlib
import json
from typing import Any, Self

import numpy as np
from pydantic import ValidationError
from pydantic_core import to_json

from transsmap_coordinator.evidence import older
from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.model.audience import notice_of
from transsmap_coordinator.model.predictor import Curve, Predictor, centres_at, patient
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_coordinator.model.scope import Scope, given_names, unseen_levels
from transsmap_shared.errors import StorageError
from transsmap_shared.regression.design import modelled
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study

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
        evidence = older.from_format_1(file["model"], file["evidence"])
        return {"model": _from_format_1(file["model"]), "evidence": evidence, "appendix": {}}
    if file["format"] > FORMAT:
        raise StorageError(f"{origin} is a model in a format newer than {FORMAT}. Upgrade transsmap.")
    if file.pop("checksum") != _checksum(file):
        raise StorageError(
            f"{origin} is damaged: it was changed after it was saved, so its checksum does not match. "
            "Copy it again from where it was fitted, or fit again."
        )
    file.pop("notice", None)
    if file.pop("format") == 2:
        model = file["model"]
        model["scope"]["extremes"] = model["method"] != "auto" or not model["date"]
        file["evidence"] = older.from_format_2(model, file["evidence"], file["appendix"]["alone"])
    return file


def _from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """Format 1 was centred on the rows' means, with its ranges on the modelled scale."""
    model, fields = dict(model), dict(model["predictor"])
    study, ranges = Study.model_validate(model["study"]), fields.pop("ranges")
    old = Predictor.model_validate(fields | {"smearing": model.pop("smearing")})
    old.check_against(study)
    typical = patient({**dict.fromkeys(study.outcome.variables, 1.0), **old.typical})
    moved = {
        "intercept": float(old.eta(study, typical)[0]),
        "centres": centres_at(study, typical),
        "curves": {
            name: Curve.zero_at(modelled(study, typical, name), each.spline) for name, each in old.curves.items()
        },
    }
    logged = {name: np.exp(ends) * [1 - 1e-13, 1 + 1e-13] for name, ends in ranges.items() if study.variables[name].log}
    present = {}
    for term in study.terms:
        if term.key in study.fillable and study.variables[term.key].levels:
            shares = [old.centres[each.name] for each in term.coefficients]
            present[term.key] = np.array([1 - sum(shares), *shares]) > 1e-9
    scope = Scope(
        ranges=ranges | {name: ends.tolist() for name, ends in logged.items()},
        yes_no=[name for name, ends in ranges.items() if set(ends) <= {0, 1} and name not in logged],
        unseen=unseen_levels(study, present, given_names(each["coefficients"] for each in model["releases"])),
        extremes=True,
    )
    return model | {"predictor": old.model_copy(update=moved), "scope": scope}
