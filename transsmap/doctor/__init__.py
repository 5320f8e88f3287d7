"""Checks a config from end to end, changes nothing, and names the fix for each fault."""

import os
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from platform import python_version

from transsmap.doctor.checkup import Checkup
from transsmap.doctor.machine import check_machine
from transsmap.doctor.source import check_source
from transsmap.doctor.target import check_target
from transsmap.sites import keys_of
from transsmap_agent.config import SiteConfig
from transsmap_agent.publishing.restoring import AgentKeeper
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.restoring import CoordinatorKeeper
from transsmap_shared.files import scratch_folder
from transsmap_shared.release import wire
from transsmap_shared.service.backup import Keeper
from transsmap_shared.service.database import FORMAT

_AGREES = "The audit log is intact, and agrees with the history, the budget and what is published."


def examine(path: Path) -> Checkup:
    """Raises ConfigError if the config itself cannot be read."""
    found = Checkup()
    found.ok("versions", f"transsmap {version('transsmap')}, release format {wire.FORMAT}, Python {python_version()}")
    with ExitStack() as copies:
        if "studies" in keys_of(path):
            site = SiteConfig.load(path)
            found.ok("config", f"{path} describes a source.")
            check_machine(found, site, serves=site.may_be_pulled)
            folder = _state(found, AgentKeeper(site), _AGREES, copies)
            check_source(found, site.model_copy(update={"state": folder or site.state / "none"}), sound=bool(folder))
        else:
            target = CoordinatorConfig.load(path)
            found.ok("config", f"{path} describes a {'hub' if target.is_hub else 'target'}.")
            check_machine(found, target, serves=target.is_served)
            folder = _state(found, CoordinatorKeeper(target), "It is sound.", copies)
            check_target(found, target.model_copy(update={"state": folder or target.state / "none"}))
    return found


def _state(found: Checkup, keeper: Keeper, sound: str, copies: ExitStack) -> Path | None:
    """The folder in which the other checks may open the state, or None if it cannot be used."""
    folder = keeper.path.parent
    with found.checking("state"):
        if not os.access(keeper.path, os.F_OK):
            found.ok("state", f"{keeper.path} will be made on first use.")
            return folder
        if (format := keeper.check()) < FORMAT:
            folder = copies.enter_context(scratch_folder())  # since opening an old state would migrate it
            keeper.back_up(folder / keeper.path.name)
            sound += f" It has format {format}, and its next use takes it to format {FORMAT}."
        found.ok("state", sound)
        return folder
    return None
