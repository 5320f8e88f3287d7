"""What the speed benchmark compares with: the one pass, a plain Algorithm 1, bam, coxph, glum and diffprivlib."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np
import polars as pl
from scipy.interpolate import BSpline
from scipy.optimize import nnls

from transsmap_shared.arrays import Floats

LINEAR = [f"x{j}" for j in range(1, 7)]
SMOOTH = ["z1", "z2", "z3"]


def design(table: pl.DataFrame) -> Floats:
    """The linear columns, an intercept, and a cubic in each smooth column."""
    cubics = []
    for name in SMOOTH:
        z = table[name].to_numpy()
        cubics.append(BSpline(np.repeat([z.min(), z.max()], 4), np.eye(4), 3)(z)[:, 1:])
    return np.column_stack([*(table[name].to_numpy() for name in LINEAR), np.ones(len(table)), *cubics])


def one_pass(table: pl.DataFrame) -> Floats:
    """Evaluate three cubic bases and accumulate the Gram matrix."""
    gram = np.zeros((17, 17))
    for part in table.iter_slices(1 << 16):
        columns = np.column_stack([design(part), part["y"].to_numpy()])
        gram += columns.T @ columns
    return gram


def algorithm_one(target: pl.DataFrame, sources: Sequence[pl.DataFrame], folds: int) -> Floats:
    """The paper's steps, one least-squares fit at a time. It checks no input and applies no disclosure rule."""
    betas = [np.linalg.lstsq(design(source), source["y"].to_numpy())[0][:6] for source in sources]
    x, y = design(target), target["y"].to_numpy()

    def candidates(rows: np.ndarray) -> Floats:
        own = np.linalg.lstsq(x[rows], y[rows])[0]
        return np.array([own, *(np.concatenate([beta, own[6:]]) for beta in betas)]).T

    fold, errors = np.random.default_rng(0).permutation(len(y)) % folds, np.empty((len(y), len(betas) + 1))
    for j in range(folds):
        errors[fold == j] = y[fold == j, None] - x[fold == j] @ candidates(fold != j)
    weights = nnls(np.vstack([errors, np.ones(len(betas) + 1)]), np.append(np.zeros(len(y)), 1))[0]
    return np.asarray(candidates(fold >= 0) @ weights / weights.sum())


def bam_seconds(table: pl.DataFrame, family: str) -> float:
    """The time that R reports for the fit alone, with bases of the same size as ours."""
    terms = " + ".join([*LINEAR, *(f's({name}, bs="cr", k=7)' for name in SMOOTH)])
    return _r_seconds(table, "mgcv", f"bam(y ~ {terms}, family = {family}, data = d)")


def coxph_seconds(matrix: Floats, table: pl.DataFrame) -> float:
    return _r_seconds(pl.DataFrame(matrix).hstack(table.select("days", "y")), "survival", "coxph(Surv(days, y) ~ ., d)")


def _r_seconds(table: pl.DataFrame, package: str, call: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        table.to_numpy().ravel("F").astype("<f8").tofile(Path(folder, "rows"))
        script = f"""
            suppressMessages(library({package}))
            d <- as.data.frame(matrix(readBin("rows", "double", {table.height * table.width}), {table.height}))
            names(d) <- strsplit("{" ".join(table.columns)}", " ")[[1]]
            cat(system.time({call})[["elapsed"]])
        """
        return float(subprocess.check_output(["Rscript", "-"], input=script, text=True, cwd=folder))


def glum_fit(matrix: Floats, y: Floats) -> None:
    from glum import GeneralizedLinearRegressor

    GeneralizedLinearRegressor(family="binomial", alpha=0).fit(matrix, y)


def diffprivlib_slopes(matrix: Floats, y: Floats, epsilon: float, length: float) -> Floats:
    """Its logistic regression, by objective perturbation, on standard columns whose rows are cut to `length`.

    Version 0.6.6 predates two removals from scikit-learn. Neither touches this fit: one is in its forests, and the
    other is a setting for more than two classes.
    """
    from sklearn.linear_model import LogisticRegression as Base

    sys.modules.setdefault("diffprivlib.models.forest", MagicMock())
    from diffprivlib.models import LogisticRegression

    create = Base.__init__
    with patch.object(Base, "__init__", lambda model, multi_class=None, **keys: create(model, **keys)):
        model = LogisticRegression(epsilon=epsilon, data_norm=length)
    return np.asarray(model.fit(matrix, y).coef_[0])
