"""One fit as a coordinator.toml describes it, for the command line and the service alike."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from transsmap_coordinator.averaging.target import load_target
from transsmap_coordinator.config import CoordinatorConfig, FitOptions
from transsmap_coordinator.consortium.building import with_roll
from transsmap_coordinator.evidence.verdict import Verdict
from transsmap_coordinator.fitting import fit_model
from transsmap_coordinator.hub import roll_of, with_members
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.fetchers import fetch
from transsmap_coordinator.sources.gathering import SourceLike, gather
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.trust import Memory, rule_on, same_site
from transsmap_coordinator.store import FILE, Store
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import ConfigError, SourceError, TranssmapError
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.text import fold

NO_SITE = (
    "'site' is not set, so this site's own release could pass for a source's and make borrowing look better than "
    'it is. Add site = "NAME" to the config, as this site is named in its releases.'
)


def try_sources(config: CoordinatorConfig, study: Study) -> Iterator[tuple[str, str | TranssmapError]]:
    """What each other site would give a fit now, in a sentence, or why it would give nothing. Changes nothing."""
    config = with_members(config, study.name)
    sources = [config.source(name) for name in config.sources if not same_site(name, config.site)]
    memories = Store(config.state).sources.memories(study.name) if (config.state / FILE).exists() else {}
    for source, delivery in zip(sources, fetch(sources, study.name, config.deadline, retries=0), strict=True):
        pinned = memories.get(fold(str(source.name)), Memory()).public_key
        name, borrowed, problem = rule_on(study, config.site, source, delivery, dict(memories))
        yield name, _passed(source, borrowed.provenance, pinned) if borrowed and not problem else SourceError(problem)


def _passed(source: Source, release: Release | Published, pinned: str | None) -> str:
    if isinstance(release, Published):
        return "Each of its effects is a term of the study. A published model is unsigned."
    passed = ["name lookup", "connection", *["certificate"] * source.encrypted, "token"] if source.url else []
    passed += ["version", "fingerprint", *["signature"] * bool(release.signature)]
    if source.public_key or pinned:
        key = f"Its key is the {'configured' if source.public_key else 'pinned'} one."
    else:
        key = f"A fit will pin its key, {release.public_key}" if release.signature else "It is unsigned."
    return f"Passed: {', '.join(passed)}. Its release is of {release.date}. {key}"


def run_fit(
    config: CoordinatorConfig, overrides: FitOptions, data: Path | None = None, network: Sequence[SourceLike] = ()
) -> FittedModel:
    """Fit with the config's sources and those of a `network`. No source is asked until the rows are read.

    The options that `overrides` sets outrank the config's. A config without rows gives the network model.
    """
    options = config.model_copy(update=overrides.model_dump(exclude_unset=True))
    study = config.load_study()
    rowless = config.is_hub and data is None and study.baseline == "shared"
    if rowless and options.method != "auto":
        raise ConfigError(f"The method {options.method!r} needs rows, and the config names none. Use 'auto'.")
    rows = Dataset.from_rows(study, []) if rowless else load_target(study, config.table(data), options.folds)
    config = with_members(config, study.name)
    sources = [config.source(name) for name in config.sources]
    store = Store(config.state).sources if sources else None
    found = gather(
        study, sources, network=network, site=config.site, deadline=config.deadline, retries=config.retries, store=store
    )
    model = fit_model(
        rows,
        found.sources,
        method=options.method,
        folds=options.folds,
        seed=options.seed,
        left_out=found.left_out,
        stale=found.stale,
        site=config.site,
    )
    return with_roll(model, roll_of(config, study, store)) if rowless and store else model


class Summary(BaseModel):
    """A model's results, and the releases, settings and version that made it."""

    study: str
    weights: dict[str, float]
    left_out: dict[str, str]
    stale: dict[str, str]
    coefficients: dict[str, float]
    verdict: Verdict
    conclusion: str
    rows: int
    method: str
    folds: int | str
    seed: int
    version: str
    releases: tuple[Release, ...]
    papers: tuple[Published, ...] = ()
    wild: tuple[str, ...] = ()  # the columns in which a wild value cost a row

    @classmethod
    def of(cls, model: FittedModel, **more: str) -> Self:
        verdict = model.evidence.verdict
        derived = {"study": model.study.name, "verdict": verdict, "conclusion": verdict.sentence}
        derived |= {"wild": model.record.wild, **more}
        copied = {name: getattr(model, name) for name in cls.model_fields.keys() - derived.keys()}
        return cls.model_validate(copied | derived)
