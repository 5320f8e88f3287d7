"""Run with transsmap 0.2.0."""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import transsmap

LINEAR = {"x": {"knots": [0]}, "dose": {"transform": "log"}, "smoker": {}, "ward": {"levels": ["a", "b", "c"]}}
COX = {"column": "died", "family": "cox", "time": "days"}
CASES = {
    "gaussian": ({"column": "y"}, {"impute": True}, "auto"),
    "paper": ({"column": "y"}, {}, "paper"),
    "lasso": ({"column": "y"}, {"penalty": "lasso"}, "auto"),
    "log": ({"column": "cost", "transform": "log"}, {"id": "patient"}, "refit"),
    "binomial": ({"column": "died", "family": "binomial"}, {}, "auto"),
    "poisson": ({"column": "falls", "family": "poisson", "exposure": "years"}, {}, "auto"),
    "cox": (COX, {}, "auto"),
    "cox_refit": (COX, {}, "refit"),
    "few_events": ({"column": "rare", "family": "binomial"}, {}, "auto"),
}


def rows(n, seed):
    rng = np.random.default_rng(seed)
    x, dose, age = rng.normal(size=n), rng.lognormal(size=n), rng.uniform(30, 90, n)
    ward, smoker, years = rng.choice(list("abc"), n), rng.integers(2, size=n), rng.uniform(1, 3, n)
    eta = 0.6 * x - 0.3 * np.log(dose) + 0.5 * (ward == "b") + 0.3 * smoker + np.sin(age / 15)
    y, days = eta + rng.normal(size=n), np.ceil(rng.exponential(400 * np.exp(-eta)))
    outcomes = {"y": y, "cost": np.exp(y), "died": (y > 0) * 1, "falls": rng.poisson(years * np.exp(eta))}
    columns = {"x": x, "dose": dose, "age": age, "ward": ward, "smoker": smoker, "years": years, "patient": range(n)}
    return pl.DataFrame(outcomes | columns | {"days": days, "rare": (y > (2.5 if n < 200 else 1)) * 1})


def answers(model):
    at = {"at": [30, 200]} if model.follow_up else {}
    level = 0.8 if model.appendix.covariance or model.evidence.intervals else None
    found = model.predict_details("new.csv", kind="mean", impute=True, level=level, **at)
    arrays = {"mean": found.values, "lower": found.lower, "upper": found.upper, "outside": found.outside}
    answered = {key: values.tolist() for key, values in arrays.items() if values is not None}
    return answered | {"verdict": model.evidence.verdict.word, "options": at | {"level": level}}


warnings.simplefilter("ignore")
new = rows(8, 9).select("x", "dose", "age", "ward", "smoker", "years")
new[0, "x"], new[1, "ward"], new[2, "age"], new[3, "dose"], new[4, "age"] = None, None, None, 1e4, 120.0
new.write_csv("new.csv")
expected = {}
for name, (outcome, keys, method) in CASES.items():
    study = transsmap.Study.from_dict(
        {"name": name, "outcome": outcome, "linear": LINEAR, "smooth": {"age": {}}} | keys
    )
    table = rows(120, 0)
    table[[0, 1, 2], "x"] = None
    sources = [transsmap.release(study, rows(400, seed), f"s{seed}") for seed in (1, 2)]
    model = transsmap.fit(study, table, sources, method=method)
    model.save(f"{name}.json")
    expected[name] = answers(model)
converted = transsmap.load_model("../../format_1_models/binomial.json")
converted.save("from_format_1.json")
expected["from_format_1"] = answers(converted)
Path("expected.txt").write_text(json.dumps(expected) + "\n")
