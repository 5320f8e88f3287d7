"""Simulated sites, whose true means are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from zlib import crc32

import numpy as np
import polars as pl
from scipy.linalg import toeplitz

from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study

Seed = int | Sequence[int]


@dataclass(frozen=True)
class Curve:
    """The part of a site's mean that is its own: a function of `columns` uniform columns, one a row of its input."""

    columns: int
    at: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Site:
    """One site's rows, and the truth behind them."""

    name: str
    study: Study
    columns: Mapping[str, Floats]
    """y, the linear x1, x2, … and the smooth z1, z2, …"""
    mean: Floats
    """The true mean of each row's y."""
    beta: Floats
    """The true coefficient of each x."""

    @cached_property
    def table(self) -> pl.DataFrame:
        return pl.DataFrame(dict(self.columns))


@dataclass(frozen=True)
class Population:
    """What a site's rows are drawn from: y = xᵀβ + g(z) + ε, with normal x and corr(xᵢ, xⱼ) = correlation^|i−j|."""

    name: str
    rows: int
    beta: tuple[float, ...]
    curve: Curve | None = None
    slopes: tuple[float, ...] = ()
    """In place of a curve: the coefficients of normal columns that the site fits as straight lines of its own."""
    omitted: float = 0.0
    """The coefficient of one more normal column, which is in the mean and not in the table."""
    flipped: range = range(0)
    """The places in β that get 1 or −1 added, at random in each draw."""
    correlation: float = 0.5
    sigma: float = 0.5
    heteroscedastic: bool = False
    """Whether the standard deviation of ε is sigma·x₁² and not sigma."""

    @property
    def study(self) -> Study:
        return _study(len(self.beta), self.curve.columns if self.curve else 0, len(self.slopes))

    def draw(self, seed: Seed = 0, new_rows: int | None = None) -> Site:
        """The site's rows or, with `new_rows`, that many others.

        The random numbers depend on the seed and the name alone, so designs that share a site share its rows.
        """
        site = np.random.SeedSequence(seed, spawn_key=(crc32(self.name.encode()),))
        signs, own, new = map(np.random.default_rng, site.spawn(3))
        random, n = (own, self.rows) if new_rows is None else (new, new_rows)
        beta, p = np.array(self.beta), len(self.beta)
        beta[list(self.flipped)] += signs.choice([-1.0, 1.0], len(self.flipped))
        coefficients = np.r_[beta, self.slopes, self.omitted]
        normal = random.standard_normal((len(coefficients), n))
        if self.correlation:
            normal = np.linalg.cholesky(self._covariance) @ normal
        mean, z = coefficients @ normal, normal[p:-1]
        if self.curve:
            z = random.random((self.curve.columns, n))
            mean += self.curve.at(z)
        noise = self.sigma * (normal[0] ** 2 if self.heteroscedastic else 1.0) * random.standard_normal(n)
        columns = dict(zip(self.study.variables, [mean + noise, *normal[:p], *z], strict=True))
        return Site(self.name, self.study, columns, mean, beta)

    @property
    def signal(self) -> float:
        """The variance of the true mean, without the flips. The curve's part is by the midpoint rule."""
        coefficients = np.r_[self.beta, self.slopes, self.omitted]
        variance = float(coefficients @ self._covariance @ coefficients)
        if self.curve:
            grid = (np.indices((40,) * self.curve.columns).reshape(self.curve.columns, -1) + 0.5) / 40
            variance += float(self.curve.at(grid).var())
        return variance

    @property
    def _covariance(self) -> Floats:
        return toeplitz(self.correlation ** np.arange(len(self.beta) + len(self.slopes) + 1.0))


@dataclass(frozen=True)
class Network:
    target: Site
    sources: tuple[Site, ...]
    new: Site
    """Further rows of the target, to measure a model's error on."""


@dataclass(frozen=True)
class Scenario:
    target: Population
    sources: tuple[Population, ...]
    new_rows: int = 500

    @property
    def informative(self) -> tuple[Population, ...]:
        """The sites that have the target's β and omit nothing."""
        sites = (self.target, *self.sources)
        return tuple(site for site in sites if site.beta == self.target.beta and not (site.omitted or site.flipped))

    def draw(self, seed: Seed = 0) -> Network:
        sources = tuple(source.draw(seed) for source in self.sources)
        return Network(self.target.draw(seed), sources, self.target.draw(seed, self.new_rows))


@cache
def _study(linear: int, curves: int, lines: int) -> Study:
    """Smooth terms are automatic, which the method `paper` reads as df = 3. Many columns get the lasso."""
    smooth: list[dict[str, int]] = [{}] * curves + [{"df": 1, "degree": 1}] * lines
    return Study.from_dict(
        {
            "name": "simulated",
            "penalty": "lasso" if linear >= 100 else None,
            "outcome": {"column": "y"},
            "linear": {f"x{j + 1}": {} for j in range(linear)},
            "smooth": {f"z{j + 1}": term for j, term in enumerate(smooth)},
        }
    )
