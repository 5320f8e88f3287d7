"""Every method that a study can compare, by name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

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


@dataclass(frozen=True)
class Method:
    meaning: str
    run: Callable[[Trial], Estimate]
    by_hazard: bool = False
    """Whether it knows of one regression only, and so is run for each of the study's `hazards`."""

    def __call__(self, trial: Trial) -> Estimate:
        if not self.by_hazard:
            return self.run(trial)
        found = [self.run(trial.of_hazard(prefix)) for prefix in trial.target.hazards]
        return Estimate(np.vstack([each.etas for each in found]), found[0].beta)


METHODS = {
    "auto": Method("our default", partial(borrowing, method="auto")),
    "refit": Method("our plain method", partial(borrowing, method="refit")),
    "paper": Method("the paper's Algorithm 1", partial(borrowing, method="paper")),
    "simple-average": Method("equal weights on the same releases", baselines.simple_average, by_hazard=True),
    "smoothed-bic": Method("weights from each site's BIC", partial(baselines.smoothed, bic=True), by_hazard=True),
    "smoothed-aic": Method("weights from each site's AIC", partial(baselines.smoothed, bic=False), by_hazard=True),
    "target-only": Method("the site's own rows, by auto", target_only),
    "pooled": Method("every site's raw rows", baselines.pooled, by_hazard=True),
    "trans-lasso": Method("raw rows, all terms linear", partial(baselines.on_raw_rows, fit=lassos.trans_lasso)),
    "trans-glm": Method("raw rows, all terms linear", partial(baselines.on_raw_rows, fit=lassos.trans_glm)),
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
