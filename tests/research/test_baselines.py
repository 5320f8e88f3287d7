import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from support.multisite import study_of, table_of
from transsmap.research.methods.catalogue import METHODS
from transsmap.research.methods.lassos import Sample, trans_glm, trans_lasso
from transsmap.research.methods.trial import Member, Trial
from transsmap.studies import additive
from transsmap_shared.data.dataset import load_dataset


def trial_of(study, tables, new, paper):
    target, *sources = (Member(f"s{at}", load_dataset(study, table), paper) for at, table in enumerate(tables))
    return Trial(target, sources, sources, Member("new", load_dataset(study, new)).rows)


def cubics(table, train, names):
    """As R's bs(df = 3) spans them: zero at the least z, and flat outside the training range."""
    shifted = [table[z].clip(train[z].min(), train[z].max()).to_numpy() - train[z].min() for z in names]
    return np.column_stack([z**power for z in shifted for power in (1, 2, 3)])


@pytest.fixture(scope="module")
def paper():
    network = additive().draw(3)
    tables = [site.table for site in (network.target, *network.sources)]
    return trial_of(network.target.study, tables, network.new.table, True), tables, network.new.table


def paper_columns(table, train):
    x = table.select(r"^x\d$").to_numpy()
    return np.column_stack([x, np.ones(len(x)), cubics(table, train, ["z1", "z2", "z3"])])


@pytest.mark.parametrize("method", ["simple-average", "smoothed-aic", "smoothed-bic", "target-only"])
def test_averages_follow_the_papers_formulas(paper, method):
    trial, tables, new = paper
    fits = [np.linalg.lstsq(paper_columns(table, table), table["y"].to_numpy()) for table in tables]
    n, rss = np.array([len(table) for table in tables]), np.array([fit[1][0] for fit in fits])
    weights = {
        "simple-average": np.ones(4),
        "smoothed-aic": np.exp(-(np.log(rss / n) + 2 * 16 / n) / 2),
        "smoothed-bic": np.exp(-(np.log(rss / n) + np.log(n) * 16 / n) / 2),
        "target-only": np.eye(4)[0],
    }[method]
    theta = np.r_[np.average([fit[0][:6] for fit in fits], 0, weights), fits[0][0][6:]]
    assert METHODS[method](trial).eta == pytest.approx(paper_columns(new, tables[0]) @ theta)


def test_the_papers_pooled_fit_shares_beta_and_the_intercept(paper):
    trial, tables, new = paper
    columns = [paper_columns(table, table) for table in tables]
    design = np.hstack([np.vstack([c[:, :7] for c in columns]), block_diag(*(c[:, 7:] for c in columns))])
    theta = np.linalg.lstsq(design, np.concatenate([table["y"] for table in tables]))[0]
    assert METHODS["pooled"](trial).eta == pytest.approx(paper_columns(new, tables[0]) @ theta[:16])


def site_columns(table, train):
    linear = [table["a"] - 50, table["b"], table["ward"] == "west", np.ones(len(table))]
    return np.column_stack([*linear, cubics(table, train, ["z"])]).astype(float)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_pooled_rows_give_the_joint_maximum_likelihood_fit(family):
    *tables, new = table_of(family, "abcd", rows=400).partition_by("site")
    columns = [site_columns(table, table) for table in tables]
    design = np.hstack([np.vstack([c[:, :3] for c in columns]), block_diag(*(c[:, 3:] for c in columns))])
    y, days = (np.concatenate([table[name] for table in tables]) for name in ("y", "days"))
    cumulant = {"gaussian": lambda e: e**2 / 2, "binomial": lambda e: np.logaddexp(0, e), "poisson": np.exp}[family]
    exposed, (whitened, back) = family == "poisson", np.linalg.qr(design)

    def loss(u):
        eta = whitened @ u + exposed * np.log(days)
        return np.sum(cumulant(eta) - y * eta)

    theta = np.linalg.solve(back, minimize(loss, np.zeros(len(back)), jac="3-point").x)
    expected = site_columns(new, tables[0]) @ theta[:7] + exposed * np.log(new["days"].to_numpy())
    found = METHODS["pooled"](trial_of(study_of(family), tables, new, False))
    assert found.eta == pytest.approx(expected, abs=1e-4 if family == "gaussian" else 0.01)  # the weak prior


def test_the_equal_average_of_uncentred_columns_refits_the_intercept():
    *tables, new = table_of(names="abcd").partition_by("site")
    beta = np.mean([np.linalg.lstsq(site_columns(t, t), t["y"].to_numpy())[0][:3] for t in tables], axis=0)
    own = site_columns(tables[0], tables[0])
    rest = np.linalg.lstsq(own[:, 3:], tables[0]["y"].to_numpy() - own[:, :3] @ beta)[0]
    found = METHODS["simple-average"](trial_of(study_of(), tables, new, False))
    assert found.eta == pytest.approx(site_columns(new, tables[0]) @ np.r_[beta, rest])


def sample_of(random, beta, n):
    x = random.normal(size=(n, len(beta)))
    return Sample(x, x @ beta + random.normal(size=n), np.arange(n) % 30)


@pytest.mark.parametrize("n", [20, 200])
def test_a_lasso_is_on_standardised_columns_with_an_intercept(n):
    raw = sample_of(np.random.default_rng(0), np.r_[1.0, -1.0, np.zeros(28)], n)
    sample = Sample(raw.x * np.arange(30) + 100, raw.y + 7, raw.block)  # the first column is constant
    oracle = make_pipeline(StandardScaler(), Lasso(0.2, tol=1e-10)).fit(sample.x, sample.y)
    assert sample.errors(sample.at(0.2)) == pytest.approx(sample.y - oracle.predict(sample.x), abs=0.01)


@pytest.mark.parametrize("transfer", [trans_lasso, trans_glm])
def test_transfer_lassos_gain_from_a_like_source_despite_an_unlike_one(transfer):
    random, beta, errors = np.random.default_rng(0), np.r_[np.full(5, 0.5), np.zeros(25)], []
    for _ in range(6):
        target, like, unlike = (sample_of(random, b, n) for b, n in [(beta, 90), (beta, 600), (beta - 1, 600)])
        errors.append([np.sum((fit[:-1] - beta) ** 2) for fit in (transfer(target, [unlike, like]), target.tuned())])
    with_sources, alone = np.mean(errors, axis=0)
    assert with_sources < 0.7 * alone


def test_trans_glm_that_keeps_no_source_is_the_targets_own_lasso():
    random, beta = np.random.default_rng(0), np.r_[np.full(5, 0.5), np.zeros(25)]
    target, unlike = sample_of(random, beta, 90), sample_of(random, beta - 1, 600)
    assert trans_glm(target, [unlike]) == pytest.approx(target.tuned())
