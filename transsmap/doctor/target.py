"""The checks of a coordinator.toml."""

from collections.abc import Iterator
from typing import Literal

from transsmap.doctor.findings import Finding, against_figures, attempt_each, certificate, file_rights, serving
from transsmap.doctor.state import disk, examined
from transsmap_coordinator.averaging.target import load_target
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.fitting import fit_model
from transsmap_coordinator.restoring import CoordinatorKeeping
from transsmap_coordinator.run import NO_SITE, try_sources
from transsmap_coordinator.store import FILE
from transsmap_shared.errors import TranssmapError
from transsmap_shared.study import Study


def examine_target(config: CoordinatorConfig) -> Iterator[Finding]:
    outbound = [config.outbound, *config.sources.values()]
    secrets = [each.token_file for each in config.sources.values()] + [each.key for each in outbound]
    yield disk(config.state / FILE)
    yield from file_rights(config.state, [*secrets, config.tls.key if config.tls else None])
    if config.model_fields_set & {"listen", "tls"}:
        yield from serving(config)
    for cert in dict.fromkeys(each.cert for each in outbound if each.cert):
        yield certificate("client certificate", cert)
    with examined(config.state / FILE, CoordinatorKeeping(), "It is sound.") as (finding, folder):
        yield finding
        yield from _study(config.model_copy(update={"state": folder}))


def _study(config: CoordinatorConfig) -> Iterator[Finding]:
    try:
        study = config.load_study()
    except TranssmapError as error:
        yield Finding("FAIL", "study", str(error))
        return
    yield Finding("ok", "study", f"{study.name}, with fingerprint {study.fingerprint}.")
    yield from _hub(study) if config.is_hub else attempt_each("data", _data(config, study))
    yield from _sources(config, study)


def _hub(study: Study) -> Iterator[Finding]:
    if study.baseline == "shared":
        yield Finding("ok", "data", "The config names no rows, so its fits are network models.")
    else:
        yield Finding("FAIL", "data", "Add the key 'data' or, for a hub, write baseline = \"shared\" in the study.")


def _data(config: CoordinatorConfig, study: Study) -> Iterator[Finding]:
    data = load_target(study, config.table(), config.folds)
    yield from against_figures(data, config, releases=False)
    fit_model(data, [], method=config.method, folds=config.folds)
    yield Finding("ok", "data", f"{config.table().name} has {data.n:,} usable rows, and the model fits them.")


def _sources(config: CoordinatorConfig, study: Study) -> Iterator[Finding]:
    if config.may_borrow_from_itself:
        yield Finding("warn", "site", NO_SITE)
    found = [
        Finding(_grade(config, name, result), f"source {name}", str(result))
        for name, result in try_sources(config, study)
    ]
    none = "No site is a member yet. Invite one" if config.is_hub else "No other site is listed, so a fit is alone. Add"
    yield from found or [Finding("warn", "sources", f"{none}{', or add' * config.is_hub} [sources.NAME].")]


def _grade(config: CoordinatorConfig, name: str, result: str | TranssmapError) -> Literal["ok", "warn", "FAIL"]:
    """A site that was invited and has yet to push is no fault of the hub's."""
    return "ok" if isinstance(result, str) else "FAIL" if name in config.sources else "warn"
