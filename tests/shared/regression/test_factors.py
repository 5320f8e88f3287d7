"""A category with many levels is eliminated without a factorisation, and must give what plain algebra gives."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import rows, study
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.regression import basis as basis_module
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.factors import Bordered, Cholesky, factorise
from transsmap_shared.regression.solvers import Prior, solve

BEDS = [f"bed {i}" for i in range(140)]


def with_beds(family, used=BEDS, **keys):
    table, rng = rows(900, 0, family), np.random.default_rng(1)
    beds = np.append(used, rng.choice(used, len(table) - len(used), p=rng.dirichlet(np.ones(len(used)))))
    return study(family, smooth={"z": {}}, local={"bed": {"levels": BEDS}}, **keys), table.with_columns(bed=beds)


def problem(the_study, table, fold=True):
    """Without a `fold` of the rows, some levels that the table has are left with none."""
    data = load_dataset(the_study, table)
    basis = Basis.of(data)
    design = basis.design(data.collect(np.arange(data.n) % 5 >= fold))
    return design.expand(np.full(basis.size, 0.02))[0], Prior.flat(basis).weakened()


@pytest.mark.parametrize("held", [0, 3])
@pytest.mark.parametrize(
    ("family", "gaps", "kind"),
    [
        ("gaussian", False, Bordered),
        ("binomial", False, Bordered),
        ("cox", False, Cholesky),
        ("poisson", True, Cholesky),
    ],
)
def test_a_factor_agrees_with_numpy_whether_or_not_the_levels_have_their_form(family, gaps, kind, held):
    the_study, table = with_beds(family, impute=gaps)
    if gaps:
        table = table.with_columns(pl.when(pl.int_range(len(table)) % 7 > 0).then("bed"))
    gram, prior = problem(the_study, table)
    free = np.arange(prior.basis.size) >= held
    factor = factorise(gram[:-1, :-1], prior.penalty, free, prior.basis.levels(gram))
    system = (gram[:-1, :-1] + prior.penalty)[held:, held:]
    inverse = np.pad(np.linalg.inv(system), (held, 0))
    assert type(factor) is kind
    np.testing.assert_allclose(factor.inverse(), inverse, atol=1e-11)
    np.testing.assert_allclose(factor.solve(gram[-2:, :-1]), gram[-2:, :-1] @ inverse, atol=1e-9)
    assert np.log(factor.pivots).sum() == pytest.approx(np.linalg.slogdet(system)[1], abs=1e-8)
    if kind is Cholesky:
        lines = gram[-2:, :-1]
        np.testing.assert_allclose(factor.leverages(lines), np.diag(lines @ inverse @ lines.T), rtol=1e-9)


@pytest.mark.parametrize("fold", [False, True])
def test_levels_that_nothing_identifies_are_predicted_as_the_commonest(fold):
    gram, prior = problem(*with_beds("gaussian", BEDS[:-1]), fold)
    basis = prior.basis
    theta = solve(gram, replace(prior, penalty=0 * prior.penalty))[0]
    effects = np.append(0.0, (theta[basis.slots] / basis.scales)[basis.p :])
    assert effects[-1] == pytest.approx(effects[basis.commonest["bed"]], abs=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_whole_fit_is_the_same_with_plain_factorisations(family, monkeypatch):
    the_study, table = with_beds(family)
    sources = [transsmap.release(study(family), rows(400, m, family), f"s{m}", exact=True) for m in (1, 2)]
    quick = transsmap.fit(the_study, table, sources)
    monkeypatch.setattr(basis_module, "MANY_LEVELS", 10_000)
    plain = transsmap.fit(the_study, table, sources)
    np.testing.assert_allclose(quick.predict(table), plain.predict(table), atol=1e-7)


def test_a_blurred_release_is_the_same_with_plain_factorisations(monkeypatch):
    the_study, table = with_beds("gaussian")
    quick = transsmap.release(the_study, table, "site", secret="s")
    monkeypatch.setattr(basis_module, "MANY_LEVELS", 10_000)
    assert quick.kind == "blurred"
    assert quick.coefficients == pytest.approx(transsmap.release(the_study, table, "site", secret="s").coefficients)
