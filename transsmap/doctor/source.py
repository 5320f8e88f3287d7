"""The checks of a site.toml."""

import os
import warnings
from collections.abc import Iterator
from functools import partial

from transsmap.doctor.findings import Finding, against_figures, attempt, attempt_each, certificate, file_rights, serving
from transsmap.doctor.state import disk, examined
from transsmap.sites import Member
from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.publishing import ledger
from transsmap_agent.publishing.draws import Subject
from transsmap_agent.publishing.pushing import reach
from transsmap_agent.publishing.restoring import AgentKeeping
from transsmap_agent.publishing.state import FILE, Published, State
from transsmap_shared.errors import ConfigError, TranssmapError, TranssmapWarning
from transsmap_shared.study import Study
from transsmap_shared.wording import counted

_SOUND = "The audit log is intact, and agrees with the history, the budget and what is published."


def examine_source(config: SiteConfig) -> Iterator[Finding]:
    yield disk(config.state / FILE)
    pushes = [to for settings in config.studies for to in settings.push]
    secrets = [config.tls.key if config.tls else None, *(file for to in pushes for file in (to.token_file, to.key))]
    yield from file_rights(config.state, secrets)
    is_pulled = not all(settings.push for settings in config.studies) or config.model_fields_set & {"listen", "tls"}
    if is_pulled:
        yield from serving(config)
    for cert in dict.fromkeys(to.cert for to in pushes if to.cert):
        yield certificate("client certificate", cert)
    with examined(config.state / FILE, AgentKeeping(config.site), _SOUND) as (finding, folder):
        yield finding
        state = State(folder) if os.access(folder / FILE, os.F_OK) else None
        sound = finding.level == "ok"
        if sound and is_pulled:
            yield _tokens(state)
        if state:
            yield from _budget(state)
        yield from _studies(
            config.model_copy(update={"state": folder}), (state.published() if state else {}) if sound else None
        )


def _studies(config: SiteConfig, published: dict[str, Published] | None) -> Iterator[Finding]:
    """`published` is None if the state cannot be read."""
    try:
        studies = config.load_studies()
    except TranssmapError as error:
        yield Finding("FAIL", "study", str(error))
        return
    for study, settings in studies:
        yield Finding("ok", "study", f"{study.name}, with fingerprint {study.fingerprint}.")
        yield from attempt_each("data", _data(config, study, settings))
        if published is not None:
            yield attempt("release", partial(_release, config, study, settings, published.get(study.name)))
        for url, problem in (reached := reach(config, settings)):
            yield Finding("FAIL" if problem else "ok", "push", f"{url}: {problem or 'it answers.'}")
        if study.baseline == "shared" and published is not None and any(not problem for _, problem in reached):
            yield _network(Member.of(config, settings))


def _tokens(state: State | None) -> Finding:
    if valid := sum(token.status == "valid" for token in (state.tokens.all() if state else [])):
        return Finding("ok", "tokens", f"{valid} valid.")
    return Finding(
        "warn", "tokens", "None is valid, so nobody can pull. Unless releases go by file, run `transsmap agent token`."
    )


def _budget(state: State) -> Iterator[Finding]:
    with state.database.read() as db:
        since = ledger.unsure_since(db)
    if since:
        yield Finding("warn", "budget", ledger.unsure(since))


def _data(config: SiteConfig, study: Study, settings: StudySettings) -> Iterator[Finding]:
    """Earlier releases are left aside: rows that have changed too little since one are no fault."""
    subject = Subject.read(config, study, settings)
    yield from against_figures(subject.data, settings, releases=True)
    prepared = subject.protection.prepare(subject.data)
    withheld = f", and the rules withhold {len(prepared.found.withheld)}" if prepared.found else ""
    rows = f"{settings.table().name} has {subject.data.n:,} usable rows."
    yield Finding("ok", "data", f"{rows} Its release is {prepared.kind}{withheld}.")


def _network(member: Member) -> Finding:
    """What `fit` would get from the hub. A coordinator that is no hub has no network, and that is no fault."""
    with warnings.catch_warnings(record=True, action="always", category=TranssmapWarning) as doubts:
        try:
            count = len(member.network(None))
        except TranssmapError as error:
            return Finding("warn", "network", str(error))
    text = " ".join([f"`fit` would get {counted(count, 'release')} from the hub.", *(str(d.message) for d in doubts)])
    return Finding("warn" if doubts else "ok", "network", text)


def _release(config: SiteConfig, study: Study, settings: StudySettings, published: Published | None) -> str | Finding:
    if published is None:
        return "There is none yet. `transsmap agent release` or `serve` makes the first."
    if published.withdrawn:
        return Finding("warn", "release", "It is withdrawn. `transsmap agent release` publishes again.")
    release = published.release
    if release.fingerprint != study.fingerprint:
        raise ConfigError(
            "It was made before the study file changed, and has another fingerprint. Restore the study "
            "file, or run `transsmap agent release`."
        )
    if release.site != config.site:
        raise ConfigError(f"It names the site {release.site!r}. Restore 'site', or run `transsmap agent release`.")
    if published.restored:
        return Finding(
            "warn", "release", "It is from a backup, and readers may refuse it. Run `transsmap agent release`."
        )
    later = " No later one may be exact, so remove 'exact' before the next." * settings.exact
    return f"It is of {release.date}.{later} It is signed with the key {release.public_key}"
