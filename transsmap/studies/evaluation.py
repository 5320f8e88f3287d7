"""Would a network help? Each site of one table is the target in turn, over repeated splits (the paper's section 5)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from transsmap.studies.findings import ALONE, Evaluation, Protocol, SiteNotes
from transsmap.studies.methods import LASSOS, METHODS, OURS, pick
from transsmap.studies.sites import Part, read_sites
from transsmap.studies.trial import Estimate, Member, Trial, quietly
from transsmap_coordinator.fitting import MIN_ROWS
from transsmap_coordinator.trust import TARGET
from transsmap_shared.arrays import Flags
from transsmap_shared.blocks import deal
from transsmap_shared.dataset import Dataset
from transsmap_shared.design import modelled
from transsmap_shared.disclosure import Rules
from transsmap_shared.errors import ConfigError, FitError
from transsmap_shared.families import FAMILIES
from transsmap_shared.files import PathLike
from transsmap_shared.progress import progress
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike

MAX_SPLITS = 10_000

_USUAL = (ALONE, *OURS, "simple-average", "pooled")
_GAUSSIAN_ONLY = ("paper", *LASSOS)
_DEFAULT_RULES = Rules()


def evaluate(
    study: Study | PathLike,
    table: TableLike,
    site_column: str,
    *,
    methods: str | Iterable[str] | None = None,
    splits: int = 20,
    train_rows: int | None = None,
    seed: int = 0,
    rules: Rules = _DEFAULT_RULES,
) -> Evaluation:
    """Score each method at each site, on rows that it did not see.

    The target trains on a random half of its people, or on `train_rows` if that is less, and is scored on the
    rest. The other sites release from all their rows, under the disclosure `rules`. `methods` may be "all".
    """
    study = study if isinstance(study, Study) else Study.load(study)
    if not 1 <= splits <= MAX_SPLITS:
        raise ConfigError(f"The number of splits must be from 1 to {MAX_SPLITS:,}, not {splits}.")
    if train_rows is not None and train_rows < MIN_ROWS:
        raise ConfigError(f"A target needs at least {MIN_ROWS} rows to train on, not {train_rows}.")
    if seed < 0:
        raise ConfigError(f"'seed' must be a whole number from 0 up, not {seed}.")
    protocol = Protocol(_methods(study, methods), splits, train_rows, seed)
    parts, incomplete = read_sites(study, table, site_column, rules)
    errors, weights, notes = [], [], []
    for target in parts:
        scored, failure = _as_target(target, parts, protocol)
        for split, (losses, _) in scored.items():
            errors += [(target.name, split + 1, method, loss) for method, loss in losses.items()]
        for source in parts if scored else ():
            key = TARGET if source is target else source.member.name
            weights.append((target.name, source.name, np.mean([found.get(key, 0.0) for _, found in scored.values()])))
        notes.append(_notes(target, len(scored), failure))
    if not errors:
        largest = max(notes, key=lambda site: site.rows)
        raise FitError(f"No site can be a target. In a split of the largest, {largest.name!r}: {largest.failure}")
    return Evaluation(
        study,
        protocol,
        tuple(notes),
        incomplete,
        pl.DataFrame(errors, ["site", "split", "method", "error"], orient="row"),
        pl.DataFrame(weights, ["target", "source", "weight"], orient="row"),
    )


def _methods(study: Study, wanted: str | Iterable[str] | None) -> tuple[str, ...]:
    """Always the target alone, to compare with, and one of ours, for the weights."""
    family = study.outcome.family
    known = list(dict.fromkeys([ALONE, *METHODS]))
    possible = [name for name in known if family == "gaussian" or name not in _GAUSSIAN_ONLY]
    if wanted is None or wanted == "all":
        wanted = [name for name in possible if wanted or name in _USUAL]
    chosen = pick(wanted, known, {"trans-smap": "paper", "trans-hmap": "paper"})
    for name in chosen:
        if name not in possible:
            raise ConfigError(
                f"The method {name!r} minimises squared error here, so it is for gaussian outcomes, not {family}. "
                f"Use {', '.join(possible)}."
            )
    return tuple(dict.fromkeys([ALONE, *([] if set(chosen) & set(OURS) else ["auto"]), *chosen]))


Scores = tuple[dict[str, float], dict[str, float]]
"""Each method's error, and each site's weight."""


def _as_target(target: Part, parts: Sequence[Part], protocol: Protocol) -> tuple[dict[int, Scores], str | None]:
    """The scores by split, and why any split has none. A split counts for every method or for none."""
    scored, failure = {}, None
    for split, trial in enumerate(_trials(target, parts, protocol)):
        progress(f"Site {parts.index(target) + 1} of {len(parts)}, split {split + 1} of {protocol.splits}")
        try:
            with quietly():
                estimates = {name: METHODS[name](trial) for name in protocol.methods}
        except FitError as error:
            failure = str(error)
            continue
        losses = {name: _loss(trial, estimate) for name, estimate in estimates.items()}
        if losses[ALONE] > 1e-28 * np.mean(estimates[ALONE].eta ** 2):
            scored[split] = losses, dict(estimates[protocol.weighted].weights or {})
        else:
            failure = "The target alone predicts without error, so nothing can improve on it."
    return scored, failure if target.member.data.n else "It has no usable row."


def _trials(target: Part, parts: Sequence[Part], protocol: Protocol) -> Iterator[Trial]:
    data = target.member.data
    others = [part for part in parts if part is not target and part.member.data.n]
    sources = [part.member for part in others if not part.refusal]
    for seed in np.random.SeedSequence(protocol.seed).generate_state(protocol.splits).tolist() if data.n else ():
        train = training_rows(data, protocol.train_rows, seed)
        member = Member(target.member.name, replace(data, incomplete=0).where(train))
        yield Trial(member, sources, [part.member for part in others], data.collect(~train), seed)


def training_rows(data: Dataset, most: int | None, seed: int) -> Flags:
    """Whole people, taken evenly from an order that is random but for their events, so that both parts get some."""
    count = min(data.people // 2, round((most or data.n) * data.people / data.n))
    return np.asarray(deal(data, data.people, seed) * count % data.people < count)


def _loss(trial: Trial, estimate: Estimate) -> float:
    study = trial.target.data.study
    y = modelled(study, trial.new, study.outcome.column)
    return float(FAMILIES[study.outcome.family].deviance(y, estimate.eta).mean())


def _notes(part: Part, splits: int, failure: str | None) -> SiteNotes:
    data = part.member.data
    withheld = (
        () if part.refusal else (name for name, value in part.member.release.coefficients.items() if value is None)
    )
    return SiteNotes(part.name, data.n, data.study.absent, tuple(withheld), part.refusal, splits, failure)
