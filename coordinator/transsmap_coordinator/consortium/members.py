"""A folder of releases, or a network's file, as the sources of a fit."""

import os
from collections.abc import Iterable
from pathlib import Path

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.sources.gathering import SourceLike
from transsmap_coordinator.sources.roll import RollCall, Signer
from transsmap_shared.errors import ConfigError, ReleaseError, SourceError, warn
from transsmap_shared.files import PathLike, read_small
from transsmap_shared.release.validation import read_message
from transsmap_shared.release.wire import MAX_RELEASE_BYTES
from transsmap_shared.study import Study

MOST_FILES = 10_000


def read_folder(study: Study, folder: PathLike, signers: dict[str, Signer], outputs: Iterable[Path] = ()) -> RollCall:
    """Rule on each file of the folder but the hidden ones and earlier `outputs`, and warn of each that is left out."""
    try:
        paths = sorted(path for path in Path(folder).iterdir() if not path.name.startswith("."))
    except OSError as cause:
        raise SourceError(f"Cannot read the folder {folder}: {cause.strerror}. Give a folder of releases.") from None
    if len(paths) > MOST_FILES:
        raise SourceError(f"{folder} holds more than {MOST_FILES:,} files. Give a folder with only the releases.")
    call, messages, written = RollCall(study, dict(signers)), {}, {path.resolve() for path in outputs}
    for path in paths:
        try:
            if not path.is_file():
                raise ReleaseError("It is not a file. Put each release in the folder itself.")
            messages[path.name] = read_message(read_small(path, MAX_RELEASE_BYTES, ReleaseError))
        except ReleaseError as error:
            call.left_out |= {} if path.resolve() in written else {path.name: str(error)}
            continue
        if path.resolve() in written:
            raise ConfigError(f"Writing {path} would overwrite a site's release. Give another name.")
    call.admit(messages)
    for name, why in sorted(call.left_out.items()):
        warn(f"{name} is left out. {why}")
    return call


def sources_in(study: Study, sources: Iterable[SourceLike] | PathLike) -> Iterable[SourceLike]:
    """A list of sources as it is, or else the sources in a folder of releases or in a model's file."""
    if not isinstance(sources, str | os.PathLike):
        return sources
    if Path(sources).is_dir():
        found: list[SourceLike] = [*read_folder(study, sources, {}).releases.values()]
    else:
        found = sources_of(FittedModel.load(sources))
    if not found:
        raise SourceError(f"{sources} holds no usable release. Give the network's file, or a folder of releases.")
    return found


def sources_of(model: FittedModel) -> list[SourceLike]:
    """All that was offered to a model, as it was signed, whether it was weighted or not."""
    return [*model.record.releases, *model.record.screened, *model.record.papers]
