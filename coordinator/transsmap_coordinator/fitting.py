"""From the target's rows and the sources' coefficients to a model."""

from collections.abc import Mapping, Sequence
from functools import partial

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.screening import stands_apart, unusable
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.examiner import Examiner
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.own import SAME_ROWS, own_releases
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import warn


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
    target = Target.of(data, method, folds, seed)
    panel = Panel.of(sources, target.folded.basis)
    panel = panel.without(unusable(panel))
    fit = WeightedFit.of(target.folded, panel, target.method)
    for name, reason in fit.shortlist.panel.left_out.items():
        warn(f"{name} is left out. {reason}")
    for column in fit.shortlist.panel.apart:
        warn(stands_apart(column))
    screened = [source for source in sources if source.site in panel.sites and source.site not in fit.site_weights]
    record = Record.of(
        target, fit, sources, screened, left_out, stale or {}, method=method, folds=folds, seed=seed, site=site
    )
    examiner = Examiner(data, target, panel, fit, unchecked)
    return FittedModel(record, examiner.evidence, partial(Appendix.of, target, fit, record))
