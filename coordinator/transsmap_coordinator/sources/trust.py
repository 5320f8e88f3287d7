"""Every rule on what a target accepts from its sources, and on what it remembers of them. No I/O."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite
from typing import NamedTuple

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
    validations: tuple[ValidationRelease, ...] = ()  # the last one of each model, the oldest first

    @property
    def withdrew(self) -> int:
        """The order of its withdrawal while that stands, and else 0."""
        return self.floor if self.problem == _WITHDRAWN else 0


class Ruling(NamedTuple):
    """With both `borrowed` and a `problem`, a kept release stands in for a source that is down."""

    label: str
    borrowed: Borrowed | None
    problem: str = ""


def same_site(name: str | None, other: str | None) -> bool:
    return name is not None and other is not None and fold(name) == fold(other)


def rule_on(
    study: Study, site: str | None, source: Source, delivery: Delivery, memories: dict[str, Memory] | None
) -> Ruling:
    """What the target `site` may borrow: what the source gave or pushed or, if it is down, the release that was kept.

    If the source has a name, its entry in `memories` is revised.
    """
    label = source.name or (delivery.site if isinstance(delivery, Release) else source.place)
    if same_site(label, site):
        return Ruling(label, None, OWN_RELEASE)
    if memories is None or source.name is None:  # with nothing remembered, a wrong clock can lock nothing out
        try:
            return Ruling(label, _accept(delivery or SourceError(_NOT_PUSHED), study, source, Memory()))
        except TranssmapError as error:
            return Ruling(label, None, str(error))
    before = memories.get(key := fold(label), Memory())
    memory = replace(before, tried=before.tried if delivery is None else now(), problem=None)
    given = delivery or before.release or SourceError(before.problem or _NOT_PUSHED)
    try:
        borrowed = _accept(given, study, source, before)
        memories[key] = _holding(given, memory) if isinstance(given, Release) else memory
        return Ruling(label, borrowed)
    except TranssmapError as error:
        kept = None if isinstance(error, RefusedError) else before.release
        memories[key] = replace(memory, release=kept, problem=str(error))
        if kept and isinstance(error, PeerDownError):
            with suppress(ReleaseError):  # the study or the key has changed since
                stand_in = _accept(kept, study, source, before)
                return Ruling(label, stand_in, f"Its kept release of {kept.date} is used. {error}")
        return Ruling(label, None, str(error))


def take(study: Study, source: Source, message: AnyMessage, memory: Memory) -> Memory:
    """What is remembered once a pushed or filed `message` is taken, or a ReleaseError. A repeat is taken again."""
    if message.study != study.name:  # a pull names the study in its address
        raise ReleaseError(f"It is for the study {message.study!r}. Check 'name' in both study files.")
    if isinstance(message, Release):
        _accept(message, study, source, memory)
        return _holding(message, replace(memory, tried=now(), problem=None))
    if isinstance(message, Withdrawal):
        if not message.signature:
            raise ReleaseError("The withdrawal has no signature. Send it with `transsmap agent push`.")
        _check_sender(message, source, memory)
        # It must come after the release that it ends. Where none is kept it can undo nothing, whatever its number.
        floor = _floor(message.public_key, memory)
        _check_order(message.order - 1, floor if memory.release else 0)
        return Memory(message.public_key, None, now(), _WITHDRAWN, max(message.order, floor))
    if not message.signature:
        raise ReleaseError("The validation release has no signature. Make it with `transsmap agent validate`.")
    _check_sender(message, source, memory)
    if message.fingerprint != study.fingerprint:
        raise ReleaseError("It validates a model with other terms. The site must validate the current network.json.")
    _check_order(message.order, memory.withdrew)
    others = [each for each in memory.validations if each.validates != message.validates]
    return replace(memory, public_key=memory.public_key or message.public_key, validations=(*others, message))


def _holding(release: Release, memory: Memory) -> Memory:
    """The memory with an accepted release and its key, unless that release is out of order."""
    _check_order(release.order, _floor(release.public_key, memory))
    return replace(memory, public_key=release.public_key, release=release, floor=release.order)


def _check_order(order: int, floor: int) -> None:
    if is_ahead(order):  # it would outrank all that the source sends until then
        raise ReleaseError(
            "It was made by a clock that is more than a day ahead of the coordinator's. Correct whichever is wrong; "
            "if that is the source's, run `transsmap agent release` there again."
        )
    if order < floor:
        raise ReplayError(
            "It is older than a release or withdrawal that the source sent before, so it may be a replay. "
            "If the source was restored from a backup, run `transsmap agent release` there."
        )


def _floor(public_key: str | None, memory: Memory) -> int:
    """A new key starts afresh: all that the old one signed is refused anyway, and a thief's numbers end with it."""
    return memory.floor if public_key == memory.public_key else 0


def _accept(given: Release | Published | TranssmapError, study: Study, source: Source, memory: Memory) -> Borrowed:
    if isinstance(given, TranssmapError):
        raise given
    if isinstance(given, Published):  # the target's own analyst typed it, so it goes by the name that they list
        paper = given.model_copy(update={"name": source.name or given.name})
        _check_name(paper.name)
        borrowed = Borrowed(paper.name, *paper.on_scale_of(study), paper)
    else:
        _check_sender(given, source, memory)
        if given.fingerprint != study.fingerprint:
            raise ReleaseError(
                f"Its study {given.study!r} has another fingerprint: {_differences(given, study)}. The study files "
                "must agree in [outcome] and [linear], on names, units, transforms, knots, the levels and which level "
                "comes first. Agree on one file, and have the source release again."
            )
        borrowed = borrow(given, study)
    figures = [*borrowed.coefficients.values(), *(borrowed.errors or {}).values()]
    if not all(value is None or isfinite(value) for value in figures):
        raise ReleaseError("A coefficient or its error is not a finite number. The source must correct it.")
    return borrowed


def borrow(release: Release, study: Study) -> Borrowed:
    """An accepted release under the study's names. The release itself stays as it was signed."""
    errors = release.errors and _in_the_studys_names(release.errors, study)
    return Borrowed(release.site, _in_the_studys_names(release.coefficients, study), errors, release)


def _check_name(name: str) -> None:
    if same_site(name, TARGET):
        raise ReleaseError(f"The name {TARGET!r} is kept for this site's own fit. The source must change it.")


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
