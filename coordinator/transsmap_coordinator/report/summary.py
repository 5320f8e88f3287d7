"""A model in brief, for the analyst who fitted it: what `print(model)` and a notebook show."""

from collections.abc import Iterator
from itertools import islice

from transsmap_coordinator.averaging.screening import stands_apart
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report.coefficients import LEVEL, ratio
from transsmap_coordinator.report.edition import BLURRED, Edition
from transsmap_coordinator.report.provenance import MOST_SITES, Lender
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.study import Study
from transsmap_shared.text import fold
from transsmap_shared.wording import Block, Heading, Listing, Note, counted, duration, in_terminal, number, plain

NOT_UNIQUE = "Other weights would give the same predictions, so read little into any one of them."

_MOST_TERMS = 40
_RANKS = {
    "AUC": ("AUC", "the AUC only ranks people, whatever their risks"),
    "Concordance": ("concordance", "concordance only ranks people in pairs, however near or far apart their risks are"),
}
"""The scores that are better when higher, each with its name within a sentence and what it misses."""


def summarise(model: FittedModel) -> str:
    return in_terminal(brief(model))


def brief(model: FittedModel) -> Iterator[Block]:
    yield (
        f"{model.study.name}: predicts {predicted(model.study)}. "
        f"Fitted on {fitted_on(model)}, by the method {model.method}."
    )
    yield model.evidence.verdict.sentence
    for name, value, without in risk_scores(model):
        others = f" with the sources and {number(without)} without" if model.sources else ""
        yield Note(f"{name}: {number(value)}{others}.")
    yield from map(Note, [disagreement(model), proportional_hazards(model)])
    yield from map(Note, [*(model.network.notes if model.network else ()), BLURRED * model.evidence.blurred])
    yield coefficients(model)
    if used := Edition(model).used:
        yield _weights(model, used)
    if left_out := {site: cause for site, cause in model.left_out.items() if site not in model.weights}:
        yield from (Heading("Left out:"), list(_causes(left_out)))
    if kept := {site: cause for site, cause in model.stale.items() if site in model.sources}:
        yield from (Heading("Down, so a kept copy is used:"), list(_causes(kept)))
    yield model.notice


def predicted(study: Study) -> str:
    """What a model predicts, in the study's labels."""
    outcome = study.outcome
    if outcome.risk:
        causes = " or ".join(plain(study.label(outcome.column, code)) for code in outcome.codes[2:])
        competing = causes and f", with {causes} as {'competing causes' if outcome.codes[3:] else 'a competing cause'}"
        return f"the risk {event_of(study)}" + " by a given time" * (not outcome.binary) + competing
    return plain(outcome.label) if outcome.label else outcome.predicted


def event_of(study: Study) -> str:
    """Such as "of death", or "that status is relapse"."""
    column, level = study.outcome.column, study.outcome.codes[1]
    label, event = plain(study.label(column)), plain(study.label(column, level))
    return f"of {label}" if fold(event) in ("1", "yes", "true") else f"that {label} is {event}"


def effect(study: Study) -> str:
    """What coefficients and curves add to, in the study's labels."""
    return study.outcome.model_copy(update={"column": study.label(study.outcome.column)}).effect


def fitted_on(model: FittedModel) -> str:
    """Such as "120 rows, with 15 events, and 3 sources"."""
    sources = len(model.sources)
    parts = [model.evidence.counts.words * bool(model.rows), counted(sources, "source") * bool(sources)]
    return ", and ".join(filter(None, parts))


def risk_scores(model: FittedModel) -> list[tuple[str, float, float]]:
    """Each score's name, and its value with and without the sources."""
    ours, alone, survival = model.evidence.with_sources, model.evidence.alone, model.evidence.survival
    brier = f"Brier score by {duration(survival.horizon, model.study.outcome.unit)}" if survival else "Brier score"
    scores = [
        ("AUC", ours.auc, alone.auc),
        ("Concordance", ours.concordance, alone.concordance),
        (brier, ours.brier, alone.brier),
    ]
    return [(name, value, without) for name, value, without in scores if value is not None and without is not None]


def disagreement(model: FittedModel) -> str:
    """Why a score may move against the verdict, where one visibly does."""
    word, against = model.evidence.verdict.word, {}
    brier = "forgives a confident miss more readily" if model.follow_up is None else "looks at one horizon only"
    for name, value, without in risk_scores(model):
        short, why = _RANKS.get(name, ("Brier score", f"the Brier score {brier}"))
        worse = value < without if name in _RANKS else value > without
        if number(value) != number(without) and word == ("helped" if worse else "hurt"):
            against[short] = why
    if not against:
        return ""
    return (
        f"The {' and the '.join(against)} moved the other way. The verdict goes by the deviance, which weighs how "
        f"likely the model made each outcome, while {', and '.join(against.values())}."
    )


def proportional_hazards(model: FittedModel) -> str:
    if not (survival := model.evidence.survival) or model.evidence.verdict.lacking:
        return ""
    if not survival.drifts:
        return "Proportional hazards: no term's hazard ratio plainly changes over time."
    terms = "; ".join(f"of {plain(name)} {drift}" for name, drift in islice(survival.drifts.items(), MOST_SITES))
    return (
        f"The hazards may not be proportional: over time, the hazard ratio {terms}. The model takes an average, so "
        "check its calibration at the times that matter, or end follow-up sooner."
    )


def _weights(model: FittedModel, used: list[Lender]) -> Listing:
    stability, competing, rows = model.evidence.stability, model.competing_weights, []
    for site, remarks in [(TARGET, ""), *((each.site, "; ".join(_remarks(each))) for each in used[:MOST_SITES])]:
        span = "{:.2f} to {:.2f}".format(*stability[site]) if site in stability else ""
        other = [f"{competing.get(site, 0):.3f}"] if competing else []
        rows.append([site, f"{model.weights.get(site, 0):.3f}", span, *other, remarks])
    header = ["Site", "Weight", "Likely range" * bool(stability), *["Competing hazard"] * bool(competing), ""]
    if rest := [model.weights.get(each.site, 0) for each in used[MOST_SITES:]]:
        rows.append([f"({len(rest):,} more)", f"{sum(rest):.3f}", *[""] * (len(header) - 2)])
    notes = [] if model.evidence.weights_unique else [f"The weights are not unique. {NOT_UNIQUE}"]
    return Listing(header, rows, len(header) - 2, notes)


def _remarks(lender: Lender) -> Iterator[str]:
    if lender.release is None:
        yield "published, unsigned"
    elif lender.release.privacy:
        yield f"private, epsilon {lender.release.privacy.epsilon:g}"
    if odd := lender.odd:
        yield f"other units? {', '.join(map(plain, odd[:3]))}{', ...' * (len(odd) > 3)}"


def coefficients(model: FittedModel) -> Listing:
    study, terms, title = model.study, Edition(model).terms, model.study.outcome.ratio
    listed = terms[:_MOST_TERMS]
    fits = [term.fitted for term in listed if term.fitted]
    columns = {"Term": [plain(term.name) for term in listed], "Coefficient": [number(fit.value) for fit in fits]}
    if title:
        columns[title] = [ratio(fit.value) for fit in fits]
    if model.errors:
        columns[f"{LEVEL:.0%} interval"] = [fit.span(ratio if title else number) for fit in fits]
    if model.sources and model.evidence.own_coefficients:
        columns["Target alone"] = ["" if term.own is None else number(term.own) for term in listed]
    notes = []
    if zeros := len(model.coefficients) - len(terms):
        notes.append(f"The lasso set {zeros:,} of {len(model.coefficients):,} coefficients to zero.")
    if len(terms) > _MOST_TERMS:
        notes.append(f"{len(terms) - _MOST_TERMS:,} more are in model.coefficients and in the report.")
    logged = [name for name, each in study.predictors.items() if each.log and name not in study.smooth]
    named = {
        "For one unit of the natural logarithm": logged,
        "Local, so not shared": [name for name in study.local if name in study.variables],
        "Curves": list(model.record.predictor.curves),
        "A row's influence was bounded, for a wild value in": list(model.record.wild),
        "The target has too few people or events to judge": [term.name for term in listed if term.small],
    }
    notes += [f"{what}: {', '.join(map(plain, names))}." for what, names in named.items() if names]
    notes += map(stands_apart, model.record.apart)
    if filled := model.evidence.counts.filled:
        notes.append(f"{counted(filled, 'row')} lacked a predictor, which was filled in.")
    return Listing(list(columns), list(zip(*columns.values(), strict=True)), len(columns) - 1, notes)


def _causes(sites: dict[str, str]) -> Iterator[str]:
    for site, cause in islice(sites.items(), MOST_SITES):
        yield f"{plain(site)}: {plain(cause)}"
    if len(sites) > MOST_SITES:
        yield f"and {len(sites) - MOST_SITES:,} more, which the report lists."
