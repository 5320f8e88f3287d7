"""Every method that a study can compare, by name."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import log

import numpy as np

from transsmap.research.methods import baselines, lassos
from transsmap.research.methods.trial import Estimate, Trial
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.fitting import fit_model
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.errors import ConfigError, require_extra
from transsmap_shared.text import did_you_mean


def borrowing(trial: Trial, method: MethodName, folds: int | str = 5) -> Estimate:
    """The product's own fit."""
    data, releases = trial.target.data, [Borrowed.of(source.release) for source in trial.sources]
    model = fit_model(data, releases, method=method, folds=folds, seed=trial.seed)
    beta = np.array(list(model.coefficients.values()))
    return Estimate(model.record.predictor.etas(data.study, trial.new), beta, model.weights)


def target_only(trial: Trial) -> Estimate:
    """The paper's LSE-Tar, or else what `auto` makes of the target's rows alone."""
    if trial.target.paper:
        return trial.estimate(trial.target.local.fit.theta)
    return borrowing(Trial(trial.target, (), (), trial.new, trial.seed), "auto")


METHODS: Mapping[str, Callable[[Trial], Estimate]] = {
    "auto": partial(borrowing, method="auto"),
    "refit": partial(borrowing, method="refit"),
    "paper": partial(borrowing, method="paper"),
    "simple-average": partial(Trial.by_hazard, method=baselines.simple_average),
    "smoothed-bic": partial(Trial.by_hazard, method=partial(baselines.smoothed, price=log)),
    "smoothed-aic": partial(Trial.by_hazard, method=partial(baselines.smoothed, price=lambda n: 2.0)),
    "target-only": target_only,
    "pooled": partial(Trial.by_hazard, method=baselines.pooled),
    "trans-lasso": partial(baselines.on_raw_rows, fit=lassos.trans_lasso),
    "trans-glm": partial(baselines.on_raw_rows, fit=lassos.trans_glm),
}
MEANINGS = {
    "auto": "our default",
    "refit": "our plain method",
    "paper": "the paper's Algorithm 1",
    "simple-average": "equal weights on the same releases",
    "smoothed-bic": "weights from each site's BIC",
    "smoothed-aic": "weights from each site's AIC",
    "target-only": "the site's own rows, by auto",
    "pooled": "every site's raw rows",
    "trans-lasso": "raw rows, all terms linear",
    "trans-glm": "raw rows, all terms linear",
}
ALONE = "target-only"
OURS = ("auto", "refit", "paper")
LASSOS = ("trans-lasso", "trans-glm")


def pick(wanted: str | Iterable[str], known: Iterable[str], aliases: Mapping[str, str]) -> list[str]:
    """The methods that a user named, in a list or with commas between, in the order of `known`."""
    choices = list(known)
    given = [name.strip().lower() for name in (wanted.split(",") if isinstance(wanted, str) else wanted)]
    names = [aliases.get(name, name) for name in given if name] or [""]
    for name in names:
        if name not in choices:
            raise ConfigError(f"{name!r} is not a method here.{did_you_mean(name, choices)} Use {', '.join(choices)}.")
        if name in LASSOS:
            require_extra("sklearn", "sklearn", f"The method {name!r}")
    return [name for name in choices if name in names]
