"""The simulation designs of Hu and Zhang (2023). Where the text and its tables differ, these follow the tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import cos, pi, sin

from transsmap.research.simulating.generator import Curve, Population, Scenario
from transsmap_shared.errors import ConfigError

BETA = (1.4, -1.2, 1.0, -0.8, 0.65, 0.3)

_EQUAL_CURVES = (
    Curve(3, lambda u: 2 * (u[0] - 0.5) ** 3 + sin(pi * u[1]) + u[2]),
    Curve(3, lambda u: 2 * (u[0] + 0.5) ** 3 + cos(pi * u[1]) + u[2]),
    Curve(3, lambda u: 2.5 * (u[0] + 0.3) ** 3 + sin(pi * u[1]) + 1.5 * u[2]),
    Curve(3, lambda u: (1.8 * u[0] + 0.3) ** 3 + cos(pi * u[1]) + u[2]),
    Curve(3, lambda u: 1.5 * (u[0] + 0.5) ** 3 + cos(2 * pi * u[1]) + u[2] ** 2),
    Curve(3, lambda u: (u[0] + 0.6) ** 2 + cos(pi * u[1]) + 1.3 * u[2] ** 2),
    Curve(3, lambda u: 1.3 * (u[0] + 0.5) ** 2 + cos(2 * pi * u[1]) + 1.6 * u[2]),
)
_UNEQUAL_CURVES = (
    _EQUAL_CURVES[0],
    Curve(2, lambda u: 2 * (u[0] - 0.5) ** 3 + sin(pi * u[0]) + u[1]),
    Curve(2, lambda u: 2 * (u[0] - 0.5) ** 3 + sin(pi * u[1]) + u[0]),
    Curve(1, lambda u: 2 * (u[0] - 0.5) ** 3 + sin(pi * u[0]) + u[0]),
    Curve(3, lambda u: 2 * (u[0] - 0.5) ** 3 + cos(pi * u[1]) + u[2]),
    Curve(2, lambda u: 2 * (u[0] - 0.5) ** 3 + cos(pi * u[0]) + u[1]),
    Curve(2, lambda u: 2 * (u[0] - 0.5) ** 3 + cos(pi * u[1]) + u[0]),
)
_DOMAIN_CURVES = (
    Curve(2, lambda u: 2 * (u[0] - 0.5) ** 3 + sin(pi * u[1])),
    Curve(2, lambda u: 2 * (u[0] + 0.5) ** 3 + cos(pi * u[1])),
    None,
    Curve(2, lambda u: (1.8 * u[0] + 0.3) ** 3 + cos(pi * u[1])),
    Curve(2, lambda u: 1.5 * (u[0] + 0.5) ** 3 + cos(2 * pi * u[1])),
)
_SOURCE_ROWS: dict[int, dict[int, tuple[int, ...]]] = {
    3: {150: (200, 200, 150), 300: (350, 350, 250), 500: (550, 500, 450)},
    6: {150: (200, 150, 200, 150, 150, 200), 300: (350, 300, 350, 300, 300, 350), 500: (550, 500, 550, 500, 500, 550)},
}


def additive(
    sources: int = 3,
    n0: int = 150,
    *,
    misspecified: bool = False,
    heterogeneous: bool = False,
    heteroscedastic: bool = False,
    delta: float = 0.3,
    sigma: float = 0.5,
    r2: float | None = None,
    source_rows: int | None = None,
) -> Scenario:
    """The design of section 4.1 and appendices C.1 to C.4: six linear columns, smooth columns, and several sources.

    One source has the target's β, the far ones have β + `delta`, and the rest β + 0.02. Source 1 omits a column.

    Parameters
    ----------
    sources
        3 or 6.
    n0
        The target's rows.
    misspecified
        Whether the target omits a column too.
    heterogeneous
        Whether the sites have one to three smooth columns, in place of three each.
    heteroscedastic
        Whether the noise has the standard deviation sigma·x₁².
    delta
        How far each coefficient of a far source lies from the target's.
    sigma
        The standard deviation of the noise.
    r2
        Sets the noise in place of `sigma`, so that the mean is this share of the variance of the target's y.
    source_rows
        Each source's rows. By default they are the paper's, for the nearest of n0 = 150, 300 and 500.

    Returns
    -------
    Scenario
        Call its `draw` for rows.

    Examples
    --------
    >>> network = additive(sources=3, n0=150).draw(seed=0)
    >>> network.target.table.shape
    (150, 10)
    """
    if sources not in _SOURCE_ROWS:
        raise ConfigError(f"The paper's design has 3 or 6 sources, not {sources}. Build a Scenario for another number.")
    if r2 is not None and not 0 < r2 < 1:
        raise ConfigError(f"'r2' must lie between 0 and 1, and is {r2}.")
    sizes = _SOURCE_ROWS[sources]
    rows = (n0, *((source_rows,) * sources if source_rows else sizes[min(sizes, key=lambda n: abs(n - n0))]))
    shifts = (0.0, 0.02, delta, 0.0) if sources == 3 else (0.0, 0.02, 0.02, delta, 0.0, 0.02, delta)
    omitted = {0: 0.1 * misspecified, 1: 1.8 + shifts[1]}
    curves = _UNEQUAL_CURVES if heterogeneous else _EQUAL_CURVES
    sites = [
        Population(_name(m), rows[m], _shifted(BETA, shift), curves[m], omitted=omitted.get(m, 0.0))
        for m, shift in enumerate(shifts)
    ]
    if r2 is not None:
        sigma = float(np.sqrt(sites[0].signal * (1 - r2) / r2))
    target, *others = (replace(site, sigma=sigma, heteroscedastic=heteroscedastic) for site in sites)
    return Scenario(target, tuple(others))


def one_misspecified(sources: int = 3, n: int = 100) -> Scenario:
    """The design of Figure 2: `additive`, with the target's β at every source but the first.

    Parameters
    ----------
    sources
        3 or 6.
    n
        The rows at every site.

    Returns
    -------
    Scenario
        Call its `draw` for rows.

    Examples
    --------
    >>> [site.name for site in one_misspecified(n=200).informative]
    ['target', 'source2', 'source3']
    """
    base = additive(sources, n, source_rows=n)
    return replace(base, sources=(base.sources[0], *(replace(site, beta=BETA) for site in base.sources[1:])))


def real_like(domain: int = 1, *, sigma: float = 0.5) -> Scenario:
    """The design of appendix C.7: five domains that are sized like Beijing's districts.

    Domain 2 omits a column, domain 3 is linear, and domain 4 is far from the rest.

    Parameters
    ----------
    domain
        Which of them is the target, from 1 to 5.
    sigma
        The standard deviation of the noise.

    Returns
    -------
    Scenario
        Call its `draw` for rows.

    Examples
    --------
    >>> real_like(domain=2).target.rows
    247
    """
    if domain not in range(1, 6):
        raise ConfigError(f"'domain' is 1 to 5, not {domain}.")
    shapes = zip((291, 247, 339, 263, 269), (0.0, 0.02, 0.02, 0.3, 0.0), _DOMAIN_CURVES, strict=True)
    sites = [
        Population(f"domain{m}", rows, _shifted((*BETA, -0.5, 1.0), shift), curve, sigma=sigma)
        for m, (rows, shift, curve) in enumerate(shapes, 1)
    ]
    sites[1], sites[2] = replace(sites[1], omitted=0.12), replace(sites[2], slopes=(0.8, 0.7))
    target = sites.pop(domain - 1)
    return Scenario(target, tuple(sites))


def high_dimensional(*, misspecified: bool = False) -> Scenario:
    """The design of appendix C.8: 300 columns, of which five matter, 100 rows and ten sources. It uses the lasso.

    Source 3 has the target's β, source 4 adds 0.2 to fifty coefficients, and the rest add ±1 to twenty.

    Parameters
    ----------
    misspecified
        Whether the target and source 2 omit a column.

    Returns
    -------
    Scenario
        Call its `draw` for rows.

    Examples
    --------
    >>> high_dimensional().target.study.penalty
    'lasso'
    """
    beta = (0.5,) * 5 + (0.0,) * 295
    target, *sources = (
        Population(
            _name(m),
            rows,
            _shifted(beta[:50], 0.2 * (m == 4)) + beta[50:],
            omitted=0.5 * (misspecified and m in (0, 2)),
            flipped=range(0) if m in (0, 3, 4) else range(5, 25),
            correlation=0.0,
            sigma=1.0,
        )
        for m, rows in enumerate((100, 100, 150, 100, 150, 100, 100, 100, 150, 150, 150))
    )
    return Scenario(target, tuple(sources), new_rows=100)


def _name(m: int) -> str:
    return f"source{m}" if m else "target"


def _shifted(beta: Sequence[float], shift: float) -> tuple[float, ...]:
    return tuple(value + shift for value in beta)
