"""Simulated sites and fitted models, for the tests of what presents a model."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import transsmap
from transsmap_agent.release import new_release

TRUTH = {"dose": 0.05, "ward[b]": 0.6, "ward[c]": -0.6}
OUTCOMES = {
    "gaussian": {"unit": "mm"},
    "log": {"transform": "log"},
    "binomial": {"family": "binomial", "levels": ["well", "ill"]},  # the event sorts first
    "poisson": {"family": "poisson", "exposure": "years"},
    "cox": {"family": "cox", "time": "days"},
}


def study_of(kind="gaussian", **keys):
    linear = {"dose": {"unit": "mg"}, "ward": {"levels": ["a", "b", "c"]}}
    outcome = {"column": "y", **OUTCOMES[kind]}
    return transsmap.Study.from_dict(
        {"name": "trial", "outcome": outcome, "linear": linear, "smooth": {"age": {}}} | keys
    )


def rows_of(kind="gaussian", n=200, seed=0):
    random = np.random.default_rng(seed)
    dose, ward, age = random.normal(100, 20, n), random.choice(["a", "b", "c"], n), random.uniform(20, 80, n)
    years = random.uniform(1, 3, n)
    eta = 0.05 * (dose - 100) + 0.6 * (ward == "b") - 0.6 * (ward == "c") + ((age - 50) / 25) ** 2
    noisy = eta + random.normal(0, 0.5, n)
    y = {
        "gaussian": noisy,
        "log": np.exp(noisy),
        "binomial": np.where(random.random(n) < expit(eta - 0.5), "ill", "well"),
        "poisson": random.poisson(years * np.exp(eta)),
        "cox": 1 * ((due := random.exponential(500 * np.exp(-eta))) <= 365 * years),
    }[kind]
    more = {"poisson": {"years": years}, "cox": {"days": np.ceil(np.minimum(due, 365 * years))}}.get(kind, {})
    return pd.DataFrame({"y": y, **more, "dose": dose, "ward": ward, "age": age})


def releases_of(study, sites, truth=TRUTH):
    random = np.random.default_rng(1)
    return [
        new_release(study, site, {name: value * random.normal(1, 0.1) for name, value in truth.items()})
        for site in sites
    ]


def saved_fit(study, rows, sources=(), **options):
    """A model as it comes back from its file."""
    with warnings.catch_warnings(action="ignore", category=transsmap.TranssmapWarning):
        return transsmap.Model.from_json(transsmap.fit(study, rows, sources, **options).to_json())


@cache
def model_of(kind="gaussian", sources=2):
    study = study_of(kind)
    return saved_fit(study, rows_of(kind), releases_of(study, [f"site {at}" for at in range(sources)]))


def altered(model, record=(), evidence=(), appendix=()):
    """The model with some stored fields replaced."""
    changed = model.evidence.model_copy(update=dict(evidence))
    more = model.appendix.model_copy(update=dict(appendix))
    return transsmap.Model(model.record.model_copy(update=dict(record)), lambda: changed, lambda: more)


@cache
def crowded_model(sources=1000):
    """Many sources, given their weights outright: fitting them is not what is tested."""
    model = model_of()
    releases = releases_of(model.study, [f"site {at}" for at in range(sources)])
    shares = np.arange(sources + 1) / np.arange(sources + 1).sum()
    weights = dict(zip(["target", *(each.site for each in releases)], shares.tolist(), strict=True))
    left_out = {f"gone {at}": "It has withdrawn its release (410)." for at in range(50)}
    shown = {site: (0.0, 2 * weight) for site, weight in weights.items()}
    return altered(
        model,
        {"releases": tuple(releases), "weights": weights, "left_out": left_out},
        {"stability": shown, "weights_unique": False, "odd_units": {"site 3": ("dose",)}},
    )


@cache
def wide_model(penalty=None):
    """300 coefficients, given outright. Under the lasso, nine in ten are zero."""
    values = {f"gene{at}": 0.0 if penalty and at % 10 else float(np.sin(at + 1)) for at in range(300)}
    model, study = model_of(), study_of(linear={name: {} for name in values}, penalty=penalty)
    predictor = model.record.predictor.model_copy(update={"coefficients": values, "centres": values})
    releases = tuple(releases_of(study, ["site 0", "site 1"], values))
    return altered(
        model,
        {"study": study, "predictor": predictor, "releases": releases},
        {"own_coefficients": values},
        {"alone": predictor, "errors": dict.fromkeys(values, 0.05)},
    )


MARKUP = "<script>alert(1)</script>\"'><img src=x>{{7*7}}$\\frac$"
LONG = "W" * 100


@cache
def hostile_model():
    column, curve = f"{MARKUP}\x1b[2J\u202e", MARKUP + LONG * 2
    study = study_of(
        name=MARKUP.replace("/", ""),
        outcome={"column": LONG, "unit": MARKUP},
        linear={column: {"unit": MARKUP}, "ward": {"levels": ["a", LONG, MARKUP]}},
        smooth={curve: {"unit": MARKUP}},
    )
    rows = rows_of().rename(columns={"y": LONG, "dose": column, "age": curve})
    rows = rows.replace({"ward": {"b": LONG, "c": MARKUP}})
    truth = dict(zip([term.name for term in study.coefficients], TRUTH.values(), strict=True))
    paper = {"name": f"{MARKUP} 1995", "citation": MARKUP + LONG, "scale": "coefficient", "effects": {column: 0.05}}
    sources = releases_of(study, [MARKUP, *(LONG[:-1] + end for end in "abcd")], truth)
    model = saved_fit(study, rows, [*sources, transsmap.Published.from_dict(paper)])
    return altered(
        model, {"site": MARKUP + LONG, "left_out": {LONG: f"{MARKUP}\n\x1b[2J"}, "stale": {MARKUP: LONG * 2}}
    )
