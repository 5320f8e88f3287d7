"""From the target's rows and the sources' coefficients to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.averaging.screening import stands_apart, unusable
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.examiner import Examiner, stamp_of
from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.model.building import build_model
from transsmap_coordinator.model.conversion import Conversion
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.scope import given_names
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.own import SAME_ROWS, own_releases
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import FitError, each_warning_once, warn
from transsmap_shared.regression.basis import Basis
from transsmap_shared.study import Study
from transsmap_shared.table import Layout


@each_warning_once()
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

    `sources` have been checked against the study, and their sites differ. Where it shares a baseline, a target with
    too few rows for that gets the network model, updated by any that it has.
    """
    if not data.n and method == "auto" and (data.study.baseline == "shared" or not data.incomplete):
        if data.incomplete:
            warn(f"{data.shortfall}, so the model is the network's alone.{data.remedy}")
        return network_model(data.study, sources, site=site, left_out=left_out, stale=stale, layout=data.layout)
    own, unchecked = own_releases(data, sources, site)
    for name in own:
        warn(f"{name} is left out. {SAME_ROWS}")
    sources = [source for source in sources if source.site not in own]
    left_out = {**(left_out or {}), **dict.fromkeys(own, SAME_ROWS)}
    hazards, examiners = {}, []
    for prefix, view in data.hazards.items():
        target = Target.of(view, method, folds, seed, viewed := _about(sources, data.study, prefix))
        panel = _panel(viewed, target.folded.basis, target.pool)
        if not len(panel) and target.folds == 1:
            _warn_of(panel, view.study)
            raise FitError("The target has too few rows for a model of its own, and every source is left out.")
        fit = WeightedFit.of(target.folded, panel, target.method)
        _warn_of(fit.shortlist.panel, view.study)
        hazards[prefix] = Conversion(fit.shortlist.panel, target, fit)
        examiners.append(Examiner(view, target, panel, fit, unchecked))
    options = {"method": method, "folds": folds, "seed": seed, "site": site, "layout": data.layout}
    return build_model(data.study, hazards, sources, partial(_evidence, *examiners), left_out, stale, **options)


def network_model(
    study: Study,
    sources: Sequence[Borrowed],
    *,
    site: str | None = None,
    left_out: Mapping[str, str] | None = None,
    stale: Mapping[str, str] | None = None,
    layout: Layout | None = None,
) -> FittedModel:
    """The model that the sources agree on, for a site with no rows. It depends on the study and on them alone.

    Parameters
    ----------
    study
        One with `baseline = "shared"`. Its local and smooth terms differ by site, so the model has none.
    sources
        Checked against the study, each from another site.
    site, left_out, stale, layout
        For the record, as in `fit_model`.

    Returns
    -------
    FittedModel
        A model with no `rows`, whose `network` says who took part.

    Examples
    --------
    >>> network_model(study, [Borrowed.of(release) for release in releases]).network.members[0].share
    """
    if study.baseline != "shared":
        raise FitError(
            "Without rows, only the network model can be fitted, and this study's sites share no baseline for one. "
            'Set baseline = "shared" in the study and have them release again, or give the target\'s rows.'
        )
    study = study.without(name for name in (*study.local, *study.smooth) if name not in study.absent)
    hazards = {}
    for prefix, view in study.hazards.items():
        if not (pool := Pool.of(view, viewed := _about(sources, study, prefix))):
            raise FitError("The network model needs sources, and there are none. Give the sites' releases.")
        panel = _panel(viewed, pool.basis(), pool)
        _warn_of(panel, view)
        if not len(panel):
            raise FitError("No source is left for the network model. The warnings say why.")
        hazards[prefix] = Conversion(panel)
    evidence = partial(Evidence.without_folds, study, Counts(rows=0))
    options = {"method": "auto", "folds": 0, "seed": 0, "site": site, "layout": layout or Layout()}
    return build_model(study, hazards, sources, evidence, left_out, stale, **options)


def _about(sources: Sequence[Borrowed], study: Study, prefix: str) -> list[Borrowed]:
    """The sources as one hazard sees them. A paper that is about the other hazard alone has no part in it."""
    viewed = [(source, source.of_hazard(study, prefix)) for source in sources]
    return [view for whole, view in viewed if given_names([view.coefficients]) or not given_names([whole.coefficients])]


def _panel(sources: Sequence[Borrowed], basis: Basis, pool: Pool | None) -> Panel:
    """With a shared baseline no target need check a source, so one that is out of line with the others is left out."""
    panel = replace(Panel.of(sources, basis), pool=pool)
    return panel.without((panel.network.out_of_line if panel.network else {}) | unusable(panel))


def _warn_of(panel: Panel, study: Study) -> None:
    for name, reason in panel.left_out.items():
        warn(f"{name} is left out{study.outcome.of_hazard}. {reason}")
    for column in panel.apart:
        warn(stands_apart(column))
    if panel.network and not panel.network.has_baseline:
        warn(
            "No source has released a baseline, so the network's is only the study's figure. A private release "
            'holds one if it is made under baseline = "shared": have the sites run `transsmap agent release --amend`.'
        )


def _evidence(examiner: Examiner, *competing: Examiner) -> Evidence:
    if examiner.target.folds > 1:
        return examiner.evidence(*competing)
    found = Evidence.without_folds(examiner.given.study, Counts.of(examiner.given))
    return found.model_copy(update={"stamp": stamp_of(examiner.given)})
