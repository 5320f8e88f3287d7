"""A model in brief, for the analyst who fitted it: what `print(model)` and a notebook show."""

from collections.abc import Iterator
from itertools import islice
from math import exp, floor, log10

from transsmap_coordinator.averaging.screening import stands_apart
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report.edition import BLURRED, Edition
from transsmap_coordinator.report.provenance import Lender, lenders_of
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.study import Study
from transsmap_shared.text import fold
from transsmap_shared.wording import Block, Heading, Listing, Note, counted, duration, in_terminal, number, plain

LEVEL = 0.95
"""Of a coefficient's interval, as journals give it."""
MOST_SITES = 20
NOT_UNIQUE = "Other weights would give the same predictions, so read little into any one of them."

_MOST_TERMS = 40
_LARGEST_LOG_RATIO = 13.8  # a million


def summarise(model: FittedModel) -> str:
    return in_terminal(brief(model))


def brief(model: FittedModel) -> Iterator[Block]:
    yield (
        f"{model.study.name}: predicts {predicted(model.study)}. "
        f"Fitted on {fitted_on(model)}, by the method {model.method}."
    )
    yield model.evidence.verdict.sentence
    notes = [*_risk_scores(model), *(model.network.notes if model.network else ()), BLURRED * model.evidence.blurred]
    yield from map(Note, notes)
    yield coefficients(model)
    if used := [each for each in lenders_of(model) if each.used]:
        yield _weights(model, used)
    if left_out := {site: cause for site, cause in model.left_out.items() if site not in model.weights}:
        yield from (Heading("Left out:"), list(_causes(left_out)))
    if kept := {site: cause for site, cause in model.stale.items() if site in model.weights}:
        yield from (Heading("Down, so a kept copy is used:"), list(_causes(kept)))
    yield model.notice


def predicted(study: Study) -> str:
    """What a model predicts, in the study's labels."""
    outcome = study.outcome
    if outcome.risk:
        causes = " or ".join(plain(study.label(outcome.column, code)) for code in outcome.codes[2:])
        competing = f", with {causes} as {'competing causes' if outcome.codes[3:] else 'a competing cause'}" * bool(
            causes
        )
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
    sources = len(model.weights) - 1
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
    word = model.evidence.verdict.word
    against = [
        name if name == "AUC" else name[0].lower() + name[1:] if name == "Concordance" else "Brier score"
        for name, value, without in risk_scores(model)
        if number(value) != number(without) and ((value < without) != name.startswith("Brier")) == (word == "helped")
    ]
    if not against or word not in ("helped", "hurt"):
        return ""
    reasons = {
        "AUC": "the AUC only ranks people, whatever their risks",
        "concordance": "concordance only ranks people in pairs, however near or far apart their risks are",
        "Brier score": "the Brier score looks at one horizon only"
        if model.follow_up is not None
        else "the Brier score forgives a confident miss more readily",
    }
    return (
        f"The {' and the '.join(against)} moved the other way. The verdict goes by the deviance, which weighs how "
        f"likely the model made each outcome, while {', and '.join(reasons[name] for name in against)}."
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


def ratio(coefficient: float) -> str:
    """exp(coefficient), with enough figures to tell a ratio near 1 from 1."""
    if abs(coefficient) > _LARGEST_LOG_RATIO:
        return "> 1e6" if coefficient > 0 else "< 1e-6"
    if 1e-7 < abs(coefficient) < 0.1:
        return f"{exp(coefficient):.{1 - floor(log10(abs(coefficient)))}f}"
    return number(exp(coefficient))


def _risk_scores(model: FittedModel) -> Iterator[str]:
    for name, value, without in risk_scores(model):
        others = f" with the sources and {number(without)} without" if len(model.weights) > 1 else ""
        yield f"{name}: {number(value)}{others}."
    yield from filter(None, [disagreement(model), proportional_hazards(model)])


def _weights(model: FittedModel, used: list[Lender]) -> Listing:
    more = ["Competing hazard"] * bool(model.competing_weights)

    def row(site: str, remarks: str) -> list[str]:
        span = model.evidence.stability.get(site)
        other = [f"{model.competing_weights.get(site, 0):.3f}" for _ in more]
        return [site, f"{model.weights[site]:.3f}", "{:.2f} to {:.2f}".format(*span) if span else "", *other, remarks]

    rows = [row(TARGET, ""), *(row(each.site, "; ".join(_remarks(each))) for each in used[:MOST_SITES])]
    notes = [] if model.evidence.weights_unique else [f"The weights are not unique. {NOT_UNIQUE}"]
    if rest := used[MOST_SITES:]:
        rows.append(
            [f"({len(rest):,} more)", f"{sum(model.weights[each.site] for each in rest):.3f}", *[""] * (2 + len(more))]
        )
    return Listing(
        ["Site", "Weight", "Likely range" * bool(model.evidence.stability), *more, ""], rows, 2 + len(more), notes
    )


def _remarks(lender: Lender) -> Iterator[str]:
    if lender.release is None:
        yield "published, unsigned"
    elif lender.release.privacy:
        yield f"private, epsilon {lender.release.privacy.epsilon:g}"
    if odd := lender.odd:
        yield f"other units? {', '.join(map(plain, odd[:3]))}{', ...' * (len(odd) > 3)}"


def coefficients(model: FittedModel) -> Listing:
    names, values = [each.name for each in Edition(model).terms], model.coefficients
    listed, title = names[:_MOST_TERMS], model.study.outcome.ratio
    columns = {"Coefficient": [number(values[name]) for name in listed]}
    if len(model.weights) > 1 and (own := model.evidence.own_coefficients):
        columns["Target alone"] = [number(own[name]) if name in own else "" for name in listed]
    if title:
        columns[title] = [ratio(values[name]) for name in listed]
    if spans := model.coefficient_intervals(LEVEL):
        ends = (map(ratio if title else number, spans[name]) for name in listed)
        columns[f"{LEVEL:.0%} interval"] = [" to ".join(each) for each in ends]
        columns = dict(sorted(columns.items(), key=lambda column: column[0] == "Target alone"))
    notes = []
    if zeros := len(values) - len(names):
        notes.append(f"The lasso set {zeros:,} of {len(values):,} coefficients to zero.")
    if len(names) > _MOST_TERMS:
        notes.append(f"{len(names) - _MOST_TERMS:,} more are in model.coefficients and in the report.")
    if logged := [name for name, each in model.study.predictors.items() if each.log and name not in model.study.smooth]:
        notes.append(f"For one unit of the natural logarithm: {', '.join(map(plain, logged))}.")
    if local := [name for name in model.study.local if name in model.study.variables]:
        notes.append(f"Local, so not shared: {', '.join(map(plain, local))}.")
    if curves := model.record.predictor.curves:
        notes.append(f"Curves: {', '.join(map(plain, curves))}.")
    if wild := model.record.wild:
        notes.append(f"A row's influence was bounded, for a wild value in: {', '.join(map(plain, wild))}.")
    notes += map(stands_apart, model.record.apart)
    if small := [name for name in listed if name in model.evidence.small]:
        notes.append(f"The target has too few people or events to judge: {', '.join(map(plain, small))}.")
    if filled := model.evidence.counts.filled:
        notes.append(f"{counted(filled, 'row')} lacked a predictor, which was filled in.")
    rows = [[plain(name), *cells] for name, *cells in zip(listed, *columns.values(), strict=True)]
    return Listing(["Term", *columns], rows, len(columns), notes)


def _causes(sites: dict[str, str]) -> Iterator[str]:
    for site, cause in islice(sites.items(), MOST_SITES):
        yield f"{plain(site)}: {plain(cause)}"
    if len(sites) > MOST_SITES:
        yield f"and {len(sites) - MOST_SITES:,} more, which the report lists."
