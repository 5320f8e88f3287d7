"""From the target's rows and the sources' coefficients to a model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.screening import stands_apart, unusable
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.examiner import Examiner
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.hazards import with_competing
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_coordinator.model.scope import given_names
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.own import SAME_ROWS, own_releases
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import warn
from transsmap_shared.study import Study


def fit_model(
    data: Dataset,
    sources: Sequence[Borrowed],
    *,
    method: MethodName = "auto",
    folds: int | str = 5,
    seed: int = 0,
    site: str | None = None,
    left_out: Mapping[str, str] | None = None,
    stale: Mapping[str, str] | None = None,
) -> FittedModel:
    """Weight the candidates by their cross-validated loss on the target's rows.

    `sources` have been checked against the study, and their sites differ.
    """
    own, unchecked = own_releases(data, sources, site)
    for name in own:
        warn(f"{name} is left out. {SAME_ROWS}")
    sources = [source for source in sources if source.site not in own]
    left_out = {**(left_out or {}), **dict.fromkeys(own, SAME_ROWS)}
    options = {"method": method, "folds": folds, "seed": seed, "site": site}
    fits = [
        _fit_hazard(view, _about(sources, data.study, prefix), unchecked, left_out, stale or {}, options)
        for prefix, view in data.hazards.items()
    ]
    if len(fits) == 1:
        return fits[0][0]
    (ours, examiner), (other, other_examiner) = fits
    return with_competing(data.study, ours, other, partial(examiner.evidence, other_examiner))


def _about(sources: Sequence[Borrowed], study: Study, prefix: str) -> list[Borrowed]:
    """The sources as one hazard sees them. A paper that is about the other hazard alone has no part in it."""
    viewed = [(source, source.of_hazard(study, prefix)) for source in sources]
    return [view for whole, view in viewed if given_names([view.coefficients]) or not given_names([whole.coefficients])]


def _fit_hazard(
    data: Dataset,
    sources: Sequence[Borrowed],
    unchecked: frozenset[str],
    left_out: Mapping[str, str],
    stale: Mapping[str, str],
    options: Mapping[str, Any],
) -> tuple[FittedModel, Examiner]:
    """The model of one of `Study.hazards`, which for most studies is the whole model."""
    target = Target.of(data, options["method"], options["folds"], options["seed"])
    panel = Panel.of(sources, target.folded.basis)
    panel = panel.without(unusable(panel))
    fit = WeightedFit.of(target.folded, panel, target.method)
    for name, reason in fit.shortlist.panel.left_out.items():
        warn(f"{name} is left out{data.study.outcome.of_hazard}. {reason}")
    for column in fit.shortlist.panel.apart:
        warn(stands_apart(column))
    screened = [source for source in sources if source.site in panel.sites and source.site not in fit.site_weights]
    record = Record.of(target, fit, sources, screened, left_out, stale, **options)
    examiner = Examiner(data, target, panel, fit, unchecked)
    return FittedModel(record, examiner.evidence, partial(Appendix.of, target, fit, record)), examiner
