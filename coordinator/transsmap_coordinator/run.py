"""One fit as a coordinator.toml describes it, for the command line and the service alike."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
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
from transsmap_coordinator.sources.fetchers import Request, fetch
from transsmap_coordinator.sources.gathering import SourceLike, gather
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.store import SourceStore
from transsmap_coordinator.sources.trust import (
    Memory,
    NotPushingError,
    after_push,
    check_validation,
    rule_on,
    same_site,
)
from transsmap_coordinator.store import FILE, Store
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import ConfigError, ReleaseError, SourceError, TranssmapError
from transsmap_shared.release.validation import ValidationRelease, read_message
from transsmap_shared.release.wire import MAX_RELEASE_BYTES, Release, Withdrawal
from transsmap_shared.study import Study
from transsmap_shared.text import fold

NO_SITE = (
    "'site' is not set, so this site's own release could pass for a source's and make borrowing look better than "
    'it is. Add site = "NAME" to the config, as this site is named in its releases.'
)


class SourceState(BaseModel):
    """A configured source, as the last fit or push left it."""

    name: str
    kind: str
    place: str
    public_key: str | None
    release_id: str | None
    release_date: str | None
    tried: str | None
    problem: str | None


def source_states(config: CoordinatorConfig, store: SourceStore, study: str | None = None) -> list[SourceState]:
    """Asks no source anything. Without the name of the `study`, its file is read."""
    study = study or config.load_study().name
    config, memories = with_members(config, study, store), store.memories(study)
    found = ((name, config.source(name), memories.get(fold(name), Memory())) for name in config.sources)
    return [
        SourceState(
            name=name,
            kind=source.kind,
            place=source.place,
            public_key=source.public_key or memory.public_key,
            release_id=memory.release.id if memory.release else None,
            release_date=memory.release.date if memory.release else None,
            tried=memory.tried,
            problem=memory.problem,
        )
        for name, source, memory in found
    ]


class Receipt(BaseModel):
    """A release, a validation release or a withdrawal was taken."""

    site: str
    release: str
    withdrawn: bool
    validates: str | None = None  # the id of the network model, for a validation release


def receive_push(config: CoordinatorConfig, store: SourceStore, site: str, body: bytes) -> Receipt:
    """Keep what the source `site` sent, for every later fit. What is refused changes nothing."""
    study = config.load_study()
    config = with_members(config, study.name, store)
    if (name := config.pusher(site)) is None:
        raise NotPushingError("No source of that name may push here. It needs an invitation, or push = true.")
    if len(body) > MAX_RELEASE_BYTES:
        raise ReleaseError(f"It is larger than the limit of {MAX_RELEASE_BYTES:,} bytes for a release.")
    message, source = read_message(body), config.source(name)
    with store.revising(study.name) as memories:
        memory = memories.get(fold(name), Memory())
        if isinstance(message, ValidationRelease):
            check_validation(study, source, message, memory)
            memories[fold(name)] = replace(memory, public_key=memory.public_key or message.public_key)
        else:
            memories[fold(name)] = after_push(study, source, message, memory)
    if isinstance(message, Withdrawal):
        store.forget_validations(study.name, name)
        return Receipt(site=name, release=message.withdrawn, withdrawn=True)
    if isinstance(message, ValidationRelease):
        store.keep_validation(message)
    return Receipt(site=name, release=message.id, withdrawn=False, validates=getattr(message, "validates", None))


def try_sources(config: CoordinatorConfig, study: Study) -> Iterator[tuple[str, str | TranssmapError]]:
    """What each other site would give a fit now, in a sentence, or why it would give nothing. Changes nothing."""
    config = with_members(config, study.name)
    sources = {name: config.source(name) for name in config.sources if not same_site(name, config.site)}
    memories = Store(config.state).sources.memories(study.name) if (config.state / FILE).exists() else {}
    deliveries = fetch(list(sources.values()), Request(study.name, config.deadline, retries=0))
    for (name, source), delivery in zip(sources.items(), deliveries, strict=True):
        memory = memories.get(fold(name), Memory())
        ruling = rule_on(study, source, delivery, memory)
        if ruling.borrowed and not ruling.problem:
            yield name, _passed(source, ruling.borrowed.provenance, memory.public_key)
        else:
            yield name, SourceError(ruling.problem)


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
    config: CoordinatorConfig, overrides: FitOptions, data: Path | None = None, more: Iterable[SourceLike] = ()
) -> FittedModel:
    """Fit with the config's sources and `more`. No source is asked until the rows are read.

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
        study, [*sources, *more], site=config.site, deadline=config.deadline, retries=config.retries, store=store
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
