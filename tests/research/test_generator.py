import numpy as np
import pytest

from transsmap import ConfigError
from transsmap.studies import additive, high_dimensional, one_misspecified, real_like

BETA = [1.4, -1.2, 1, -0.8, 0.65, 0.3]


def linear(site):
    return site.table.select(r"^x\d+$").to_numpy()


def test_the_target_follows_section_4_1():
    site = additive(n0=40_000).draw(1).target
    x, (u1, u2, u3) = linear(site), (site.columns[name] for name in ("z1", "z2", "z3"))
    assert site.mean == pytest.approx(x @ BETA + 2 * (u1 - 0.5) ** 3 + np.sin(np.pi * u2) + u3)
    assert np.cov(x.T) == pytest.approx(0.5 ** np.abs(np.subtract.outer(range(6), range(6))), abs=0.03)
    assert np.std(site.columns["y"] - site.mean) == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize(
    ("sources", "shifts", "rows"),
    [(3, [0.02, 0.7, 0], [350, 350, 250]), (6, [0.02, 0.02, 0.7, 0, 0.02, 0.7], [350, 300, 350, 300, 300, 350])],
)
def test_sources_differ_by_delta(sources, shifts, rows):
    network = additive(sources, 300, delta=0.7).draw()
    assert np.array([site.beta for site in network.sources]) == pytest.approx(np.add.outer(shifts, BETA))
    assert [len(site.table) for site in network.sources] == rows


def test_an_omitted_column_is_in_the_mean_and_not_in_the_table():
    right, wrong = (additive(n0=20_000, misspecified=flag).draw().target for flag in (False, True))
    assert wrong.table.drop("y").equals(right.table.drop("y"))
    assert np.std(wrong.mean - right.mean) == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize("r2", [0.1, 0.9])
def test_r2_sets_the_noise(r2):
    site = additive(n0=100_000, r2=r2).draw().target
    assert site.mean.var() / site.columns["y"].var() == pytest.approx(r2, rel=0.02)


def test_heteroscedastic_noise_grows_with_the_square_of_x1():
    site = additive(n0=20_000, heteroscedastic=True).draw().target
    assert np.std((site.columns["y"] - site.mean) / site.columns["x1"] ** 2) == pytest.approx(0.5, rel=0.02)


def test_sites_with_their_own_smooth_terms_share_one_fingerprint():
    unequal, domains = additive(6, heterogeneous=True).draw(), real_like(3).draw()
    assert [len(site.study.smooth) for site in unequal.sources] == [2, 2, 1, 3, 2, 2]
    assert domains.target.study.smooth["z1"].degree == 1
    for network in (unequal, domains):
        assert {site.study.fingerprint for site in network.sources} == {network.target.study.fingerprint}


def test_high_dimensional_sources_draw_their_own_signs():
    network = high_dimensional().draw()
    gaps = np.array([site.beta - network.target.beta for site in network.sources])
    assert np.count_nonzero(gaps, axis=1).tolist() == [20, 20, 0, 50, 20, 20, 20, 20, 20, 20]
    assert set(gaps[0, 5:25]) == {-1, 1} and (gaps[0] != gaps[1]).any()
    assert network.sources[0].mean == pytest.approx(linear(network.sources[0]) @ network.sources[0].beta)
    assert network.target.study.penalty == "lasso"


def test_only_the_first_source_of_figure_2_is_not_informative():
    assert [site.name for site in one_misspecified(3).informative] == ["target", "source2", "source3"]


def test_a_seed_fixes_the_rows_and_sites_are_independent():
    first, again, other = (additive(source_rows=150).draw(seed) for seed in (1, 1, 2))
    assert first.target.table.equals(again.target.table)
    firsts = [site.columns["x1"][0] for site in (first.target, first.new, *first.sources, other.target)]
    assert len(set(firsts)) == len(firsts)


@pytest.mark.parametrize("design", [lambda: additive(4), lambda: additive(r2=1.0), lambda: real_like(0)])
def test_a_design_that_the_paper_lacks_is_refused(design):
    with pytest.raises(ConfigError):
        design()
