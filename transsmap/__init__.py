"""Better predictions at a small site, from other sites' coefficients and none of their rows."""

from importlib import import_module
from typing import TYPE_CHECKING

from transsmap_shared.errors import (
    ConfigError,
    DisclosureError,
    FitError,
    MissingExtraError,
    ReleaseError,
    SourceError,
    StorageError,
    StudyError,
    TableError,
    TranssmapError,
    TranssmapWarning,
)

if TYPE_CHECKING:
    from transsmap.api import fit
    from transsmap.model import Model, load_model
    from transsmap.releasing import release
    from transsmap_coordinator.sources.address import Source
    from transsmap_coordinator.sources.published import Published
    from transsmap_shared.release.wire import Release
    from transsmap_shared.study import Study
    from transsmap_shared.table import Table

    __version__: str

# Loaded on first use, so that the command line starts without numpy.
_HOMES = {
    "fit": "transsmap.api",
    "release": "transsmap.releasing",
    "Model": "transsmap.model",
    "load_model": "transsmap.model",
    "Source": "transsmap_coordinator.sources.address",
    "Published": "transsmap_coordinator.sources.published",
    "Study": "transsmap_shared.study",
    "Table": "transsmap_shared.table",
    "Release": "transsmap_shared.release.wire",
}

__all__ = [
    "ConfigError",
    "DisclosureError",
    "FitError",
    "MissingExtraError",
    "Model",
    "Published",
    "Release",
    "ReleaseError",
    "Source",
    "SourceError",
    "StorageError",
    "Study",
    "StudyError",
    "Table",
    "TableError",
    "TranssmapError",
    "TranssmapWarning",
    "fit",
    "load_model",
    "release",
]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("transsmap")
    if name not in _HOMES:
        raise AttributeError(f"module 'transsmap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, "__version__"})
