"""The checks of a coordinator.toml's study, rows and sources."""

from transsmap.doctor.checkup import Checkup, check_figures
from transsmap_coordinator.averaging.target import load_target
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.fitting import fit_model
from transsmap_coordinator.run import NO_SITE, try_sources
from transsmap_shared.study import Study


def check_target(found: Checkup, config: CoordinatorConfig) -> None:
    with found.checking("study"):
        study = config.load_study()
        found.ok("study", f"{study.name}, with fingerprint {study.fingerprint}.")
        with found.checking("data"):
            _data(found, config, study)
        _sources(found, config, study)


def _data(found: Checkup, config: CoordinatorConfig, study: Study) -> None:
    if not config.is_hub:
        data = load_target(study, config.table(), config.folds)
        check_figures(found, data, config, releases=False)
        fit_model(data, [], method=config.method, folds=config.folds)
        found.ok("data", f"{config.table().name} has {data.n:,} usable rows, and the model fits them.")
    elif study.baseline == "shared":
        found.ok("data", "The config names no rows, so its fits are network models.")
    else:
        found.fail("data", "Add the key 'data' or, for a hub, write baseline = \"shared\" in the study.")


def _sources(found: Checkup, config: CoordinatorConfig, study: Study) -> None:
    if config.may_borrow_from_itself:
        found.warn("site", NO_SITE)
    for name, result in (tried := list(try_sources(config, study))):
        fault = found.fail if name in config.sources else found.warn  # an invited site may have yet to push
        (found.ok if isinstance(result, str) else fault)(f"source {name}", str(result))
    if not tried and config.is_hub:
        found.warn("sources", "No site is a member yet. Invite one, or add [sources.NAME].")
    elif not tried:
        found.warn("sources", "No other site is listed, so a fit is alone. Add [sources.NAME].")
