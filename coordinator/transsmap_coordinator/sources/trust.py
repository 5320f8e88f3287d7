"""Every rule on what a target accepts from its sources, and on what it remembers of them. No I/O."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from math import isfinite

from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.published import Published
from transsmap_shared.clock import now
from transsmap_shared.errors import ReleaseError, SourceError, TranssmapError
from transsmap_shared.release.sequence import is_ahead
from transsmap_shared.release.validation import AnyMessage, ValidationRelease
from transsmap_shared.release.wire import Release, Withdrawal
from transsmap_shared.service.outbound import PeerDownError, RefusedError
from transsmap_shared.study import Study
from transsmap_shared.text import fold

TARGET = "target"
MOST_NAMED = 4  # differences between two studies, in one message
OWN_RELEASE = "It is this site's own release, and a target must not borrow from itself."

Delivery = Release | Published | TranssmapError | None
"""What a source gave, unchecked, or why it gave nothing. One that pushes is not asked, and gives None."""

_NOT_PUSHED = "It has pushed no release yet. Its owner must run `transsmap agent push`."
_WITHDRAWN = "It has withdrawn its release. Ask its owner, or remove the source."


class NotPushingError(SourceError):
    """No source of that name may push here."""


class ReplayError(ReleaseError):
    """The source has since sent something later."""


@dataclass(frozen=True)
class Memory:
    """What is remembered of one source."""

    public_key: str | None = None  # pinned
    release: Release | None = None  # the last good one, as it was signed
    tried: str | None = None  # when it last gave something, or failed to
    problem: str | None = None  # why that was no good
    floor: int = 0  # the order of the latest that it signed with that key: nothing earlier is taken


@dataclass(frozen=True)
class Ruling:
    """With both `borrowed` and a `problem`, a kept release stands in for a source that is down."""

    memory: Memory
    borrowed: Borrowed | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Gathered:
    sources: list[Borrowed] = field(default_factory=list)  # with distinct names, in the order given
    left_out: dict[str, str] = field(default_factory=dict)  # site -> cause
    stale: dict[str, str] = field(default_factory=dict)  # site -> why its kept release stands in


def same_site(name: str | None, other: str | None) -> bool:
    return name is not None and other is not None and fold(name) == fold(other)


def admit(
    study: Study, arrivals: Iterable[tuple[Source, Delivery]], site: str | None, memories: dict[str, Memory] | None
) -> Gathered:
    """Rule on each source of the target `site`, and revise the `memories` of those with a name."""
    gathered, failures = Gathered(), []
    seen: dict[str, Borrowed] = {}
    for source, delivery in arrivals:
        label = source.name or (delivery.site if isinstance(delivery, Release) else source.place)
        if same_site(label, site):
            ruling = Ruling(Memory(), problem=OWN_RELEASE)
        elif memories is None or source.name is None:
            ruling = rule_on(study, source, delivery, None)
        else:
            ruling = rule_on(study, source, delivery, memories.get(fold(label), Memory()))
            memories[fold(label)] = ruling.memory
        if not (borrowed := ruling.borrowed):
            failures.append((label, str(ruling.problem)))
        elif (first := seen.setdefault(fold(borrowed.site), borrowed)) is not borrowed:
            what = "This release is" if first == borrowed else f"The site {first.site!r} is"
            failures.append((label, f"{what} listed twice, and the first is used. Remove one of them."))
        else:
            gathered.sources.append(borrowed)
            gathered.stale.update({borrowed.site: ruling.problem} if ruling.problem else {})
    taken = {each.site for each in gathered.sources}
    for label, cause in failures:
        spellings = (label if number == 1 else f"{label} ({number})" for number in count(1))
        gathered.left_out[next(s for s in spellings if s not in taken and s not in gathered.left_out)] = cause
    return gathered


def rule_on(study: Study, source: Source, delivery: Delivery, memory: Memory | None) -> Ruling:
    """What may be borrowed from one source: what it gave or pushed or, if it is down, the release that was kept."""
    before = memory or Memory()
    tried = before.tried if delivery is None else now()
    try:
        given = delivery or before.release or SourceError(before.problem or _NOT_PUSHED)
        if isinstance(given, TranssmapError):
            raise given
        if isinstance(given, Published):
            return Ruling(replace(before, tried=tried, problem=None), _accept_paper(given, study, source))
        borrowed = _accept(given, study, source, before)
        if memory:  # with nothing remembered, a wrong clock can lock nothing out
            _check_order(given.order, given.public_key, memory)
        return Ruling(Memory(given.public_key, given, tried, floor=given.order), borrowed)
    except TranssmapError as error:
        kept = None if isinstance(error, RefusedError) else before.release
        after = replace(before, release=kept, tried=tried, problem=str(error))
        if kept and isinstance(error, PeerDownError):
            with suppress(ReleaseError):  # the study or the key has changed since
                stand_in = _accept(kept, study, source, before)
                return Ruling(after, stand_in, f"Its kept release of {kept.date} is used. {error}")
        return Ruling(after, problem=str(error))


def after_push(study: Study, source: Source, message: Release | Withdrawal, memory: Memory) -> Memory:
    """What is remembered once `message` is taken, or a ReleaseError. A message that is sent twice is taken twice."""
    _check_study(message, study)
    if isinstance(message, Release):
        _accept(message, study, source, memory)
        _check_order(message.order, message.public_key, memory)
        return Memory(message.public_key, message, now(), floor=message.order)
    if not message.signature:
        raise ReleaseError("The withdrawal has no signature. Send it with `transsmap agent push`.")
    _check_sender(message, source, memory)
    # It must come after the release that it ends. Where none is kept it can undo nothing, whatever its number.
    _check_order(message.sequence - 1, message.public_key, memory if memory.release else Memory())
    floor = max(message.sequence, _floor(message.public_key, memory))
    return Memory(message.public_key, None, now(), _WITHDRAWN, floor)


def check_validation(study: Study, source: Source, message: ValidationRelease, memory: Memory) -> None:
    """A ReleaseError unless the validation release is the source's, and of this study."""
    _check_study(message, study)
    if not message.signature:
        raise ReleaseError("The validation release has no signature. Make it with `transsmap agent validate`.")
    _check_sender(message, source, memory)
    if message.fingerprint != study.fingerprint:
        raise ReleaseError("It validates a model with other terms. The site must validate the current network.json.")
    _check_order(message.order, message.public_key, Memory())


def _check_study(message: AnyMessage, study: Study) -> None:
    if message.study != study.name:  # a pull names the study in its address
        raise ReleaseError(f"It is for the study {message.study!r}. Check 'name' in both study files.")


def _check_order(order: int, public_key: str | None, memory: Memory) -> None:
    if is_ahead(order):  # it would outrank all that the source sends until then
        raise ReleaseError(
            "It was made by a clock that is more than a day ahead of the coordinator's. Correct whichever is wrong; "
            "if that is the source's, run `transsmap agent release` there again."
        )
    if order < _floor(public_key, memory):
        raise ReplayError(
            "It is older than a release or withdrawal that the source sent before, so it may be a replay. "
            "If the source was restored from a backup, run `transsmap agent release` there."
        )


def _floor(public_key: str | None, memory: Memory) -> int:
    """A new key starts afresh: all that the old one signed is refused anyway, and a thief's numbers end with it."""
    return memory.floor if public_key == memory.public_key else 0


def _accept(release: Release, study: Study, source: Source, memory: Memory) -> Borrowed:
    _check_sender(release, source, memory)
    if release.fingerprint != study.fingerprint:
        raise ReleaseError(
            f"Its study {release.study!r} has another fingerprint: {_differences(release, study)}. The study files "
            "must agree in [outcome] and [linear], on names, units, transforms, knots, the levels and which level "
            "comes first. Agree on one file, and have the source release again."
        )
    _check_finite(release.coefficients, release.errors or {})
    return borrow(release, study)


def borrow(release: Release, study: Study) -> Borrowed:
    """An accepted release under the study's names. The release itself stays as it was signed."""
    errors = release.errors and _in_the_studys_names(release.errors, study)
    return Borrowed(release.site, _in_the_studys_names(release.coefficients, study), errors, release)


def _accept_paper(paper: Published, study: Study, source: Source) -> Borrowed:
    """The target's own analyst typed it, so it goes by the name that they list it under."""
    paper = paper.model_copy(update={"name": source.name or paper.name})
    _check_name(paper.name)
    coefficients, errors = paper.on_scale_of(study)
    _check_finite(coefficients, errors)
    return Borrowed(paper.name, coefficients, errors, paper)


def _check_name(name: str) -> None:
    if same_site(name, TARGET):
        raise ReleaseError(f"The name {TARGET!r} is kept for this site's own fit. The source must change it.")


def _check_finite(*figures: Mapping[str, float | None]) -> None:
    if not all(value is None or isfinite(value) for each in figures for value in each.values()):
        raise ReleaseError("A coefficient or its error is not a finite number. The source must correct it.")


def _check_sender(message: AnyMessage, source: Source, memory: Memory) -> None:
    """A configured key outranks the pinned one: that is how a key is rotated."""
    if source.name is not None and not same_site(message.site, source.name):
        raise ReleaseError(
            f"It sent the release of another site, {message.site!r}. "
            "Check the address, and name the source as its site.toml does."
        )
    _check_name(message.site)
    if not source.public_key and memory.public_key and message.public_key not in (None, memory.public_key):
        raise ReleaseError(
            "Its signing key has changed since it was pinned. If its owner confirms a new key, set "
            "public_key for this source to what `transsmap agent key` prints there."
        )
    if (expected := source.public_key or memory.public_key) or message.public_key or message.signature:
        from transsmap_shared.release.signing import verify  # cryptography is slow to import

        verify(message, expected)


def _differences(release: Release, study: Study) -> str:
    theirs, ours = release.meanings, study.meanings
    if theirs is None:  # format 1 shows only its coefficients' names
        theirs, ours = dict.fromkeys(release.coefficients, ""), {each.name: "" for each in study.shared_coefficients}
    found = [f"{key!r} is defined differently" for key in ours if theirs.get(key, ours[key]) != ours[key]]
    found += [f"it lacks {key!r}" for key in ours if key not in theirs]
    found += [f"only it has {key[:60]!r}" for key in theirs if key not in ours]
    more = [f"and {len(found) - MOST_NAMED} more"] if len(found) > MOST_NAMED else []
    return ", ".join(found[:MOST_NAMED] + more) or "the release does not show in which term"


def _in_the_studys_names(given: Mapping[str, float | None], study: Study) -> dict[str, float | None]:
    """Two study files with one fingerprint may still spell an interaction a:b and b:a."""
    if tuple(given) == study.released_names:
        return dict(given)
    named = ((p + c.name, p + ":".join(c.labels[::-1])) for p in study.hazards for c in study.shared_coefficients)
    ours = {name if name in given else turned: name for name, turned in named}
    if given.keys() != ours.keys():
        odd = min(given.keys() ^ ours.keys())
        raise ReleaseError(
            f"Its coefficients do not fit the study: {odd[:60]!r} is "
            f"{'unknown here' if odd in given else 'missing'}. The source must release again."
        )
    return {name: given[spelling] for spelling, name in ours.items()}
