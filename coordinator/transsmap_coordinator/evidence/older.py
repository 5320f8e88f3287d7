"""The evidence in a model file of an older format, as the fields of today's `Evidence`."""

import re
from typing import Any

from transsmap_coordinator.evidence.scores import Bin
from transsmap_coordinator.evidence.uncertainty import Reading
from transsmap_shared.study import Study

Fields = dict[str, Any]


def from_format_1(model: Fields, old: Fields) -> Fields:
    """Its figures are exact. It counted no events, and gave each group's standard error in place of an interval."""
    study, found = Study.model_validate(model["study"]), dict(old)
    for fit in ("with_sources", "alone"):
        groups = [
            Bin.of(study.outcome, each["predicted"], Reading(each["observed"], each["error"], each["rows"]), share)
            for each in old[fit]["calibration"]
            for share in [each["rows"] / model["rows"]]
        ]
        found[fit] = old[fit] | {"calibration": groups}
    curves = {name: (each["values"][0], each["values"][-1]) for name, each in found.pop("curves").items()}
    return found | {"counts": _counts(model), "spans": {name: s for name, s in curves.items() if s[0] < s[1]}}


def from_format_2(model: Fields, old: Fields, alone: Fields | None) -> Fields:
    """Its figures have noise in them, and its counts are words. The target's own coefficients are in `alone`."""
    kept = ("verdict", "with_sources", "alone", "intervals", "weights_unique", "odd_units", "survival")
    about = {name: re.match(r"about ([\d,]+)", old["counts"][name]) for name in ("events", "filled")}
    own = old["own"]["coefficients"]
    return {name: old[name] for name in kept} | {
        "blurred": True,
        "counts": _counts(model) | {name: int(found[1].replace(",", "")) for name, found in about.items() if found},
        "stability": {site: (share["low"], share["high"]) for site, share in old["weights"].items()},
        "own_coefficients": alone["coefficients"] if alone else {n: each["value"] for n, each in own.items() if each},
        "small": {name: "few people or events at the target have it" for name, each in own.items() if not each},
        "spans": {name: (each["values"][0], each["values"][-1]) for name, each in old["equation"]["curves"].items()},
    }


def _counts(model: Fields) -> Fields:
    people = model["people"] if model["study"].get("id") else None
    return {"rows": model["rows"], "people": people, "incomplete": model["incomplete"]}
