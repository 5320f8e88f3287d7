"""The checks of a site.toml's tokens, budget and studies."""

import os
import warnings

from transsmap.doctor.checkup import Checkup, check_figures
from transsmap.sites import Member
from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.publishing import ledger
from transsmap_agent.publishing.draws import Subject
from transsmap_agent.publishing.pushing import obstacle
from transsmap_agent.publishing.state import Published, State
from transsmap_shared.errors import TranssmapError, TranssmapWarning
from transsmap_shared.study import Study
from transsmap_shared.wording import counted

_NO_READER = "None is valid, so nobody can pull. Unless releases go by file, run `transsmap agent token`."


def check_source(found: Checkup, config: SiteConfig, *, sound: bool) -> None:
    """What rests on the state is passed over unless that is `sound`."""
    state = State(config.state) if os.access(config.state_file, os.F_OK) else None
    if sound and config.may_be_pulled:
        if valid := sum(token.status == "valid" for token in (state.tokens.all() if state else [])):
            found.ok("tokens", f"{valid} valid.")
        else:
            found.warn("tokens", _NO_READER)
    if state:
        with state.database.read() as db:
            if doubt := ledger.account(db, None, config.cap).doubt:
                found.warn("budget", doubt)
    with found.checking("study"):
        for study, settings in config.load_studies():
            found.ok("study", f"{study.name}, with fingerprint {study.fingerprint}.")
            with found.checking("data"):
                _data(found, Subject.read(config, study, settings))
            if sound:
                _release(found, config, study, settings, state.published().get(study.name) if state else None)
            problems = [obstacle(config, to) for to in settings.push]
            for to, problem in zip(settings.push, problems, strict=True):
                (found.fail if problem else found.ok)("push", f"{to.url}: {problem or 'it answers.'}")
            if study.baseline == "shared" and sound and None in problems:
                _network(found, Member.of(config, settings))


def _data(found: Checkup, subject: Subject) -> None:
    """Earlier releases are left aside: rows that have changed too little since one are no fault."""
    check_figures(found, subject.data, subject.settings, releases=True)
    prepared = subject.config.protection(subject.settings).prepare(subject.data)
    withheld = f", and the rules withhold {len(prepared.found.withheld)}" if prepared.found else ""
    rows = f"{subject.settings.table().name} has {subject.data.n:,} usable rows."
    found.ok("data", f"{rows} Its release is {prepared.kind}{withheld}.")


def _release(found: Checkup, config: SiteConfig, study: Study, settings: StudySettings, ours: Published | None) -> None:
    again = "`transsmap agent release`"
    if ours is None:
        found.ok("release", f"There is none yet. {again} or `serve` makes the first.")
    elif ours.withdrawn:
        found.warn("release", f"It is withdrawn. {again} publishes again.")
    elif ours.release.fingerprint != study.fingerprint:
        changed = "It was made before the study file changed, and has another fingerprint."
        found.fail("release", f"{changed} Restore the study file, or run {again}.")
    elif ours.release.site != config.site:
        found.fail("release", f"It names the site {ours.release.site!r}. Restore 'site', or run {again}.")
    elif ours.restored:
        found.warn("release", f"It is from a backup, and readers may refuse it. Run {again}.")
    else:
        later = " No later one may be exact, so remove 'exact' before the next." * settings.exact
        found.ok("release", f"It is of {ours.release.date}.{later} It is signed with the key {ours.release.public_key}")


def _network(found: Checkup, member: Member) -> None:
    """What `fit` would get from the hub. A coordinator that is no hub has no network, and that is no fault."""
    with warnings.catch_warnings(record=True, action="always", category=TranssmapWarning) as doubts:
        try:
            count = len(member.network(None))
        except TranssmapError as error:
            return found.warn("network", str(error))
    text = " ".join([f"`fit` would get {counted(count, 'release')} from the hub.", *(str(d.message) for d in doubts)])
    (found.warn if doubts else found.ok)("network", text)
