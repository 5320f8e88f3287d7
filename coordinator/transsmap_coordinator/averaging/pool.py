"""The sources pooled on the study's standard scale, which needs no target. With a baseline, it is the network model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_coordinator.averaging.consensus import Consensus, Likelihoods
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.likelihood import Likelihood, Population, likelihoods
from transsmap_shared.regression.standard import StandardScale
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows

OUT_OF_LINE = (
    "Its coefficients lie too far from those of the other sources to be right. "
    "Check how it codes the outcome, and the units of its columns."
)
_LIKE_THE_STUDY = 4.0  # the largest root mean square of a standard column that may guide the second moments
_LEAST_UNEXPLAINED = 0.15  # of the outcome's variance, where no site has measured it
_ABSURD, _FARTHEST = 1e9, 1e3  # on the standard scale: a coefficient, and a release's own figures
_SMALLER = 0.55  # the usual effects on a count's logarithm or a standardised number, beside those on a risk
_GUESS_PEOPLE = 20  # what a dispersion that follows from the study's figures is worth
_FEWEST_PEOPLE, _MOST_PEOPLE = 80, 300
"""A smaller site's residuals are swollen by its own noise, and a larger site's dispersion counts for no more."""


@dataclass(frozen=True)
class Pool:
    scale: StandardScale
    sources: tuple[Borrowed, ...]
    likelihoods: Likelihoods
    consensus: Consensus
    moments: Floats
    """The covariance of the standard columns within a site."""

    @classmethod
    def of(cls, study: Study, sources: Sequence[Borrowed], rows: Callable[[], Rows] | None = None) -> Self | None:
        """For one hazard. None unless the baseline is shared or a private release needs its shrinkage allowed for.

        A target's `rows` help to say how the columns are correlated. Their outcomes play no part.
        """
        sources = sorted(sources, key=lambda source: source.site)
        releases = {at: release for at, source in enumerate(sources) if (release := source.scheduled)}
        if study.penalty or not (releases or (sources and study.baseline == "shared")):
            return None
        figures = set(study.lacks_figures).isdisjoint([study.outcome.column, *study.linear])
        scale = StandardScale.of(study) if figures else StandardScale.used_by(next(iter(releases.values())), study)
        releases = {at: release for at, release in releases.items() if _computable(release, scale)}
        private = list(releases.values())
        columns = scale.columns(rows()) if rows else np.zeros((1, 1))
        alike = (columns**2).mean(axis=0).max() < _LIKE_THE_STUDY**2
        population = Population.of(scale, private, columns if alike else None)
        others = {at: _estimated(each, population) for at, each in enumerate(sources) if at not in releases}

        def stacked(around: Floats | None) -> Likelihoods:
            found = others | dict(zip(releases, filter(None, likelihoods(private, population, around)), strict=True))
            return _stacked([found[at] for at in range(len(sources))])

        stack, shape = stacked(None), _prior_shape(population.moments)
        shape *= 1.0 if study.outcome.risk else _SMALLER**2
        if private:  # each link is expanded again, about a first estimate
            stack = stacked(Consensus.roughly(stack, shape))
        return cls(scale, tuple(sources), stack, Consensus.of(stack, shape), population.moments)

    @property
    def shared(self) -> bool:
        """Whether the baseline is borrowed too."""
        return self.scale.study.baseline == "shared"

    @property
    def has_baseline(self) -> bool:
        return bool(self.likelihoods.response[..., self.scale.p :].any())

    @property
    def out_of_line(self) -> dict[int, str]:
        return dict.fromkeys(np.flatnonzero(self.consensus.standing == 0).tolist(), OUT_OF_LINE)

    @cached_property
    def dispersion(self) -> float:
        """The variance of the outcome about a site's own model, over the family's variance.

        It is the weighted median of what the larger sites measured, and of the figures' variance less the explained.
        """
        outcome, p, consensus = self.scale.study.outcome, self.scale.p, self.consensus
        least, most = outcome.dispersion
        if least == most:
            return least
        slopes = consensus.mean[:p]
        explained = slopes @ self.moments @ slopes + consensus.between[p, p]
        mean, deviation = (0.0, 1.0) if outcome.quadratic else outcome.moments
        whole, explained = (deviation**2 / mean, mean * np.expm1(min(explained, 5))) if mean else (1.0, explained)
        stated = [(max(whole - explained, _LEAST_UNEXPLAINED * whole), _GUESS_PEOPLE)]
        for source, standing in zip(self.sources, consensus.standing, strict=True):
            release = source.scheduled
            people = (release and release.people) or 0
            if release and release.schedules and people >= _FEWEST_PEOPLE and (own := release.schedules[0].dispersion):
                stated.append((own * whole, standing * min(people, _MOST_PEOPLE)))
        values, weights = np.array(stated).T
        return float(np.clip(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"), least, most))

    def basis(self, own: Basis | None = None) -> Basis:
        """A target's basis, or one without any rows, with the shared terms and the outcome on the standard scale."""
        scale, p = self.scale, self.scale.p
        centres, scales = scale.centres.copy(), scale.scales.copy()
        for at, a, b in scale.products:
            centres[at] = centres[a] * centres[b]
            scales[at] = np.linalg.norm([scales[a] * scales[b], centres[a] * scales[b], centres[b] * scales[a]])
        reaches = np.where(scale.indicators | [each.dummy for each in scale.terms], 1.0, 2 * scales)
        own = own or Basis(scale.study, centres, scales, reaches, centres, centres, 0.0, 1.0, {}, {})
        return replace(
            own,
            centres=np.append(centres, own.centres[p:]),
            scales=np.append(scales, own.scales[p:]),
            reaches=np.append(reaches, own.reaches[p:]),
            y_centre=0.0 if scale.times else float(scale.levels[0]),
            y_scale=scale.unit,
        )

    def on(self, basis: Basis, sites: Sequence[str]) -> Consensus:
        """The consensus of these sites as the first part of θ: the slopes and then, if it is shared, the intercept."""
        p, place = self.scale.p, {source.site: at for at, source in enumerate(self.sources)}
        matrix = np.eye(p + (self.shared and not self.scale.times), self.scale.size)
        matrix[:p, :p] = self.scale.to_units / basis.units[:, None]
        found, chosen = self.consensus.times(matrix), [place[site] for site in sites]
        return replace(found, votes=found.votes[chosen, : len(matrix)], standing=found.standing[chosen])


def _computable(release: Release, scale: StandardScale) -> bool:
    """Whether its figures and moments are near enough to the study's. If not, only its coefficients are read."""
    assert release.figures and release.schedules
    own, schedule = scale.with_figures(release.figures), release.schedules[0]
    ratios = np.append(own.scales / scale.scales, own.unit / scale.unit)
    sizes = [ratios, 1 / ratios, (own.centres - scale.centres) / scale.scales, schedule.moments or []]
    sizes.append([each.variance**0.5 for each in schedule.pieces or []])
    return bool(np.abs(np.concatenate(sizes)).max() < _FARTHEST)


def _prior_shape(moments: Floats) -> Floats:
    """The slopes' prior covariance, up to a factor. Correlated columns tend to act alike, so it follows theirs."""
    aligned = moments + moments @ moments
    return np.asarray(0.15 * np.eye(len(moments)) + 0.85 * aligned * len(moments) / np.trace(aligned))


def _estimated(source: Borrowed, population: Population) -> Likelihood:
    """A source without a schedule is unbiased, and its errors are correlated as the columns imply."""
    scale = population.scale
    lengths = np.linalg.norm(scale.to_units, axis=1)
    response = scale.to_units / lengths[:, None]
    one_row = response @ np.linalg.solve(population.moments, response.T) / _information(scale)
    usual = np.sqrt(one_row.diagonal())
    beta, errors = (
        np.array([named.get(name) for name in scale.names], float) / lengths
        for named in (source.coefficients, source.errors or {})
    )
    errors = np.where(np.isnan(errors), usual / source.worth**0.5, errors)
    found = Likelihoods.of_estimates(beta[None], errors[None], one_row / np.outer(usual, usual))
    return Likelihood(found.theta[0], found.response[0] @ response @ np.eye(scale.p, scale.size), found.variance[0])


def _information(scale: StandardScale) -> float:
    """What a typical row says of a standard slope, by the study's figures."""
    outcome = scale.study.outcome
    if outcome.quadratic or not outcome.has_figures:
        return 1.0 if outcome.quadratic else 0.25
    if scale.times:
        return float(-np.expm1(-np.exp(scale.levels) @ np.diff(scale.times, prepend=0)))
    mean, deviation = outcome.moments
    return float(deviation**2 if outcome.binary else (mean / deviation) ** 2)


def _stacked(parts: Sequence[Likelihood]) -> Likelihoods:
    """The shorter ones are filled out with entries that say nothing."""
    count, most, size = len(parts), max(len(each.theta) for each in parts), parts[0].K.shape[1]
    stack = Likelihoods(np.zeros((count, most)), np.zeros((count, most, size)), np.tile(np.eye(most), (count, 1, 1)))
    for at, each in enumerate(parts):
        given = slice(len(each.theta))
        stack.theta[at, given], stack.response[at, given], stack.variance[at, given, given] = each.theta, each.K, each.V
    return replace(stack, theta=np.clip(stack.theta, -_ABSURD, _ABSURD))
