import numpy as np
import pytest

from transsmap_shared.regression.splines import build_spline

COLUMNS = {
    "uniform": lambda u: u,
    "skewed": lambda u: np.exp(30 * u),
    "far from zero": lambda u: 1e12 + u,
    "lumpy": lambda u: np.floor(5 * u) ** 2,
    "zeros with rounding noise": lambda u: np.where(u < 0.1, -1, np.where(u < 0.9, 1e-17 * u, u)),
    "tiny": lambda u: 1e-120 * u,
    "huge": lambda u: 1e99 * u,
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(("df", "degree"), [(None, 3), (1, 1), (3, 3), (6, 2), (8, 5), (40, 3)])
def test_the_fast_columns_are_scipys(column, df, degree):
    z = np.sort(COLUMNS[column](np.random.default_rng(0).random(5000)))
    spline = build_spline(z[10:-10], (z[10], z[-11]), df, degree)
    z = np.concatenate([z, spline.knots])
    expected = spline(z).T
    found = np.empty(expected.shape)
    spline.write_columns(z, found)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10 * np.abs(spline.mixing).max())
