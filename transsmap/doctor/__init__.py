"""Checks a config from end to end, changes nothing, and names the fix for each fault."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from platform import python_version

from transsmap.doctor.findings import Finding
from transsmap.doctor.source import examine_source
from transsmap.doctor.target import examine_target
from transsmap.sites import keys_of
from transsmap_agent.config import SiteConfig
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_shared.release.wire import FORMAT

__all__ = ["Finding", "examine"]


def examine(path: Path) -> Iterator[Finding]:
    """Raises ConfigError if the config itself cannot be read."""
    if "studies" not in keys_of(path):
        config = CoordinatorConfig.load(path)
        kind, findings = "hub" if config.is_hub else "target", examine_target(config)
    else:
        kind, findings = "source", examine_source(SiteConfig.load(path))
    versions = f"transsmap {version('transsmap')}, release format {FORMAT}, Python {python_version()}"
    yield Finding("ok", "versions", versions)
    yield Finding("ok", "config", f"{path} describes a {kind}.")
    yield from findings
