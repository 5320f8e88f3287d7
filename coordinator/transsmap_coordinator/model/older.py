"""A model file of an older format, as the fields of today's."""

import re
from typing import Any

import numpy as np

from transsmap_coordinator.evidence.scores import Bin
from transsmap_coordinator.evidence.uncertainty import Reading
from transsmap_coordinator.model.predictor import Curve, Predictor, centres_at, patient
from transsmap_coordinator.model.scope import Scope, given_names, unseen_levels
from transsmap_shared.regression.design import modelled
from transsmap_shared.study import Study

Fields = dict[str, Any]


def from_format_1(model: Fields, evidence: Fields) -> Fields:
    """Its figures are exact. It counted no events, and gave each group's standard error in place of an interval."""
    study, ranges = Study.model_validate(model["study"]), model["predictor"].pop("ranges")
    old = Predictor.model_validate(model["predictor"] | {"smearing": model.pop("smearing")})
    old.check_against(study)
    model |= {"predictor": _recentred(study, old), "scope": _scope(study, old, ranges, model["releases"])}
    for scores in (evidence["with_sources"], evidence["alone"]):
        scores["calibration"] = [
            Bin.of(study.outcome, each["predicted"], Reading(each["observed"], each["error"], each["rows"]), share)
            for each in scores["calibration"]
            for share in [each["rows"] / model["rows"]]
        ]
    spans = {name: span for name, span in _spans(evidence.pop("curves")).items() if span[0] < span[1]}
    return {"model": model, "evidence": evidence | {"counts": _counts(model), "spans": spans}, "appendix": {}}


def from_format_2(model: Fields, evidence: Fields, appendix: Fields) -> Fields:
    """Its figures have noise in them, and its counts are words."""
    model["scope"]["extremes"] = model["method"] != "auto" or not model["date"]
    kept = ("verdict", "with_sources", "alone", "intervals", "weights_unique", "odd_units", "survival")
    about = {name: re.match(r"about ([\d,]+)", evidence["counts"][name]) for name in ("events", "filled")}
    own, alone = evidence["own"]["coefficients"], appendix["alone"]
    today = {name: evidence[name] for name in kept} | {
        "blurred": True,
        "counts": _counts(model) | {name: int(found[1].replace(",", "")) for name, found in about.items() if found},
        "stability": {site: (share["low"], share["high"]) for site, share in evidence["weights"].items()},
        "own_coefficients": alone["coefficients"] if alone else {n: each["value"] for n, each in own.items() if each},
        "small": {name: "few people or events at the target have it" for name, each in own.items() if not each},
        "spans": _spans(evidence["equation"]["curves"]),
    }
    return {"model": model, "evidence": today, "appendix": appendix}


def _recentred(study: Study, old: Predictor) -> Predictor:
    """Format 1 was centred on the rows' means, and not on the typical patient."""
    typical = patient({**dict.fromkeys(study.outcome.variables, 1.0), **old.typical})
    curves = {name: Curve.zero_at(modelled(study, typical, name), each.spline) for name, each in old.curves.items()}
    intercept = float(old.eta(study, typical)[0])
    return old.model_copy(update={"intercept": intercept, "centres": centres_at(study, typical), "curves": curves})


def _scope(study: Study, old: Predictor, ranges: Fields, releases: list[Fields]) -> Scope:
    """Format 1 had its ranges on the modelled scale, and a level's centre was its share of the rows."""
    logged = {name: np.exp(ends) * [1 - 1e-13, 1 + 1e-13] for name, ends in ranges.items() if study.variables[name].log}
    present = {}
    for term in study.terms:
        if term.key in study.fillable and study.variables[term.key].levels:
            shares = [old.centres[each.name] for each in term.coefficients]
            present[term.key] = np.array([1 - sum(shares), *shares]) > 1e-9
    return Scope(
        ranges=ranges | {name: ends.tolist() for name, ends in logged.items()},
        yes_no=[name for name, ends in ranges.items() if set(ends) <= {0, 1} and name not in logged],
        unseen=unseen_levels(study, present, given_names(each["coefficients"] for each in releases)),
        extremes=True,
    )


def _spans(curves: Fields) -> Fields:
    return {name: (each["values"][0], each["values"][-1]) for name, each in curves.items()}


def _counts(model: Fields) -> Fields:
    people = model["people"] if model["study"].get("id") else None
    return {"rows": model["rows"], "people": people, "incomplete": model["incomplete"]}
