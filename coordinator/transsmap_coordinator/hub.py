"""A hub's members: the sites that its config lists, and those that it has invited."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

from transsmap_coordinator.config import CoordinatorConfig, SourceSettings
from transsmap_coordinator.sources.roll import Roll, Signer
from transsmap_coordinator.sources.store import SourceStore
from transsmap_coordinator.sources.trust import TARGET, same_site
from transsmap_coordinator.store import FILE, Store
from transsmap_shared.errors import ConfigError, StudyError
from transsmap_shared.files import read_small
from transsmap_shared.service.hub import Invitation
from transsmap_shared.service.outbound import Peer
from transsmap_shared.service.tokens import Token
from transsmap_shared.settings import MAX_SETTINGS_BYTES, check_settings
from transsmap_shared.study import Study
from transsmap_shared.text import decode, fold


def with_members(config: CoordinatorConfig, study: str, store: SourceStore | None = None) -> CoordinatorConfig:
    """The config, with each site that was invited to `study` as one more source that pushes."""
    if not (config.is_hub and (config.state / FILE).exists()):
        return config
    names = {fold(name): name for name in config.sources}
    for name in (store or Store(config.state).sources).invited(study):
        names.setdefault(fold(name), name)
    sources = {name: config.sources.get(name, SourceSettings(push=True)) for name in names.values()}
    return config.model_copy(update={"sources": sources})


def roll_of(config: CoordinatorConfig, study: Study, store: SourceStore) -> Roll:
    """The members' keys, and the validation releases that they have signed with those keys, as they stand now."""
    members, memories = with_members(config, study.name, store).sources, store.memories(study.name)
    signers = {
        fold(name): Signer(site=name, key=memory.public_key, floor=memory.floor, withdrew=memory.withdrew)
        for name in members
        if (memory := memories.get(fold(name))) and memory.public_key
    }
    standing = [
        each
        for site in sorted(signers)
        for each in sorted(memories[site].validations, key=lambda each: each.validates)
        if (each.public_key, each.fingerprint) == (signers[site].key, study.fingerprint)
    ]
    return Roll(signers=signers, validations=standing)


def invite(
    config: CoordinatorConfig,
    site: str,
    hand_over: Callable[[Invitation], None],
    *,
    expires: datetime | None = None,
    by: Token | None = None,
) -> None:
    """Make `site` a member of the hub, if `hand_over` succeeds in passing on its invitation.

    `expires` ends the invitation's token, and `by` is the analyst whom the record names.
    """
    if not config.is_hub:
        raise ConfigError("Only a hub invites, and this config names rows. A hub's config has no 'data' or 'query'.")
    study, site = config.load_study(), site.strip()
    listed = next((keys for name, keys in config.sources.items() if same_site(name, site)), None)
    if same_site(site, TARGET) or same_site(site, config.site):
        raise ConfigError(f"The name {site!r} is kept for the hub itself. Give the site another.")
    if listed and not listed.push:
        raise ConfigError(f"The config already says how {site!r} sends its release. Remove it from [sources] first.")
    text = decode(read_small(config.study, MAX_SETTINGS_BYTES, StudyError))
    fields = {"site": site, "url": _address(config), "ca": _authority(config), "study": text, "token": "-"}
    blank = check_settings(Invitation, fields, "The invitation")
    Store(config.state).tokens_by(by).issue(
        site,
        expires=expires,
        study=study.name,
        role="source",
        hand_over=lambda token: hand_over(blank.model_copy(update={"token": token})),
    )


def _address(config: CoordinatorConfig) -> str:
    url = config.url or f"{'https' if config.tls else 'http'}://{config.listen}"
    if not config.url and (config.behind_tls_proxy or urlsplit(url).hostname in ("0.0.0.0", "::")):
        raise ConfigError('An invitation needs the address that the sites use. Add url = "https://…" to the config.')
    Peer(url)
    return url


def _authority(config: CoordinatorConfig) -> str | None:
    """The config's `ca`, or else a ca.crt beside the hub's certificate that issued it, as `certs` leaves one."""
    from cryptography.exceptions import InvalidSignature  # slow to import
    from cryptography.hazmat.primitives.serialization import Encoding

    from transsmap_shared.service.certificates import read_certificates

    found = read_certificates(config.ca, "Give the authority's, in PEM form.") if config.ca else []
    if config.tls and not found:
        with suppress(ConfigError, ValueError, TypeError, InvalidSignature):
            beside = read_certificates(config.tls.cert.with_name("ca.crt"))[0]
            read_certificates(config.tls.cert)[0].verify_directly_issued_by(beside)
            found = [beside]
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in found) or None
