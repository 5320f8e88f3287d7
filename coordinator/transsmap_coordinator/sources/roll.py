"""Who is in a network that goes by files: which of a folder's messages stand, and whose keys they carry. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pydantic import Field

from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.trust import Memory, take
from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.validation import AnyMessage, ValidationRelease
from transsmap_shared.release.wire import Release, Withdrawal
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.text import fold


class Signer(Settings):
    """A site's key, and the order of the latest release or withdrawal that it signed."""

    site: str
    key: str
    floor: int = 0
    withdrew: int = 0
    """The order of its latest withdrawal, which also ended its earlier validation releases."""


class Roll(Settings):
    """What a network's file holds besides the model and its releases."""

    signers: dict[str, Signer] = Field(default_factory=dict)
    """By site, as `text.fold` spells it. One that has left stays, so that nobody else can take its name."""
    validations: tuple[ValidationRelease, ...] = ()


@dataclass
class RollCall:
    """The rulings on a folder's files, which go by their names."""

    study: Study
    signers: dict[str, Signer]
    releases: dict[str, Release] = field(default_factory=dict)
    validations: list[ValidationRelease] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    changed_keys: dict[str, str] = field(default_factory=dict)
    """By site, the new key of one that sent nothing under the key that it had before."""

    def admit(self, messages: Mapping[str, AnyMessage]) -> None:
        by_site: dict[str, dict[str, AnyMessage]] = defaultdict(dict)
        for name, message in sorted(messages.items(), key=lambda each: each[1].order):
            if self._after(name, message, Memory()):
                by_site[fold(message.site)][name] = message
        for site in sorted(by_site):
            self._admit_site(site, by_site[site])
        newest: dict[str, str] = {}
        for name, release in sorted(self.releases.items(), key=lambda each: -each[1].order):
            if (first := newest.setdefault(release.public_key or release.id, name)) != name:
                self.left_out[name] = f"It comes from the same site as {first}, under another name."
                del self.releases[name]

    def _admit_site(self, site: str, messages: Mapping[str, AnyMessage]) -> None:
        name, before = next(iter(messages.values())).site, self.signers.get(site)
        keys = _keys(messages.values(), Release) or _keys(messages.values(), ValidationRelease)
        if before and keys and before.key not in keys:
            self.changed_keys[name] = min(keys)
        if not before and len(keys) > 1:
            clash = f"Two keys sign for {name!r}. Ask that site which is its own, and remove the other's files."
            self.left_out |= dict.fromkeys(messages, clash)
            return
        memory = Memory(before.key, floor=before.floor) if before else Memory(min(keys, default=None))
        standing: dict[str, str] = {}  # the file of the release, under "", and that of each model's validation
        withdrew = before.withdrew if before else 0
        for file, message in messages.items():
            if not (after := self._after(file, message, memory)):
                continue
            if isinstance(message, Withdrawal):
                self.left_out |= dict.fromkeys(standing.values(), f"{name} has withdrawn it, in {file}.")
                memory, standing, withdrew = after, {}, message.order
                continue
            if message.order < withdrew:
                self.left_out[file] = f"{name} has withdrawn since."
                continue
            role = message.validates if isinstance(message, ValidationRelease) else ""
            if earlier := standing.get(role):
                same = messages[earlier].order == message.order
                self.left_out[earlier] = f"It is repeated in {file}." if same else f"It is older than {file}."
            memory, standing[role] = after, file
        for file in standing.values():
            if isinstance(kept := messages[file], Release):
                self.releases[file] = kept
            elif isinstance(kept, ValidationRelease):
                self.validations.append(kept)
        if memory.public_key:
            self.signers[site] = Signer(site=name, key=memory.public_key, floor=memory.floor, withdrew=withdrew)

    def _after(self, file: str, message: AnyMessage, memory: Memory) -> Memory | None:
        """What is remembered of the site once the message is taken, as if it had been pushed; None if it is refused."""
        try:
            return take(self.study, Source(push=True, name=message.site, public_key=memory.public_key), message, memory)
        except ReleaseError as error:
            other = memory.public_key and message.public_key not in (None, memory.public_key)
            self.left_out[file] = f"It is not signed with the key of {message.site!r}." if other else str(error)
            return None


def _keys(messages: Iterable[AnyMessage], kind: type[AnyMessage]) -> set[str]:
    return {each.public_key for each in messages if isinstance(each, kind) and each.public_key}
