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
    """The part of a site's mean that is its own: a function of columns that are uniform between 0 and 1.

    Parameters
    ----------
    columns
        How many smooth columns it takes.
    at
        The function. Its argument u has a line for each column, so that u[0] holds the first column's values.

    Examples
    --------
    >>> curve = Curve(2, lambda u: np.sin(np.pi * u[0]) + u[1])
    """

    columns: int
    at: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Site:
    """One simulated site's rows, and the truth behind them.

    Attributes
    ----------
    name : str
        Its population's name.
    study : Study
        The study that fits its rows.
    table : polars.DataFrame
        The outcome y, the linear x1, x2, … and the smooth z1, z2, …. `columns` holds the same as arrays.
    mean : ndarray
        The true mean of each row's y.
    beta : ndarray
        The true coefficient of each x.

    Examples
    --------
    >>> site = additive().draw(seed=0).sources[0]
    >>> release = transsmap.release(site.study, site.table, site.name)
    """

    name: str
    study: Study
    columns: Mapping[str, Floats]
    mean: Floats
    beta: Floats

    @cached_property
    def table(self) -> pl.DataFrame:
        return pl.DataFrame(dict(self.columns))


@dataclass(frozen=True)
class Population:
    """What a site's rows are drawn from: y = xᵀβ + g(z) + ε, with normal x and ε.

    Parameters
    ----------
    name
        The site's name.
    rows
        How many rows it has.
    beta
        The coefficient of each x.
    curve
        The site's own g, if it has one.
    slopes
        In place of a curve, the coefficients of normal columns that the site fits as straight lines of its own.
    omitted
        The coefficient of one more normal column, which is in the mean and not in the table.
    flipped
        The places in β that get 1 or −1 added, at random in each draw.
    correlation
        The correlation of xᵢ and xⱼ is this to the power |i − j|.
    sigma
        The standard deviation of ε.
    heteroscedastic
        Whether the standard deviation of ε is sigma·x₁² instead.

    Examples
    --------
    >>> population = Population("clinic", rows=80, beta=(1.0, -0.5), sigma=1.0)
    """

    name: str
    rows: int
    beta: tuple[float, ...]
    curve: Curve | None = None
    slopes: tuple[float, ...] = ()
    omitted: float = 0.0
    flipped: range = range(0)
    correlation: float = 0.5
    sigma: float = 0.5
    heteroscedastic: bool = False

    @property
    def study(self) -> Study:
        return _study(len(self.beta), self.curve.columns if self.curve else 0, len(self.slopes))

    def draw(self, seed: Seed = 0, new_rows: int | None = None) -> Site:
        """Draw the site's rows.

        Parameters
        ----------
        seed
            The random numbers depend on this and the name alone, so designs that share a site share its rows.
        new_rows
            Draws this many other rows in place of the site's own, to measure a model on.

        Returns
        -------
        Site
            The rows, with their true means.

        Examples
        --------
        >>> Population("clinic", rows=80, beta=(1.0, -0.5)).draw(seed=1).table.columns
        ['y', 'x1', 'x2']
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
    """One draw of a `Scenario`.

    Attributes
    ----------
    target : Site
        The site whose model is wanted.
    sources : tuple of Site
        The sites that it borrows from.
    new : Site
        Further rows of the target, to measure a model's error on.

    Examples
    --------
    >>> network = additive().draw(seed=0)
    >>> alone = transsmap.fit(network.target.study, network.target.table)
    >>> error = ((alone.predict(network.new.table) - network.new.mean) ** 2).mean()
    """

    target: Site
    sources: tuple[Site, ...]
    new: Site


@dataclass(frozen=True)
class Scenario:
    """The design of a simulation: a target and its sources, from which any number of networks can be drawn.

    Parameters
    ----------
    target
        The population of the site whose model is wanted.
    sources
        Those of the sites that it borrows from.
    new_rows
        How many further rows of the target each draw has.

    Examples
    --------
    >>> scenario = Scenario(Population("small", 40, (1.0, -0.5)), (Population("large", 400, (1.1, -0.5)),))
    """

    target: Population
    sources: tuple[Population, ...]
    new_rows: int = 500

    @property
    def informative(self) -> tuple[Population, ...]:
        """The sites that have the target's β and omit nothing."""
        sites = (self.target, *self.sources)
        return tuple(site for site in sites if site.beta == self.target.beta and not (site.omitted or site.flipped))

    def draw(self, seed: Seed = 0) -> Network:
        """Draw every site's rows.

        Parameters
        ----------
        seed
            The same seed gives the same rows.

        Returns
        -------
        Network
            The `target`, the `sources`, and `new` rows of the target.

        Examples
        --------
        >>> len(additive(sources=6).draw(seed=0).sources)
        6
        """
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
