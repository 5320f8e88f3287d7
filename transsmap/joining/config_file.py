"""The site.toml that `join` writes, with an invitation's files beside it."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transsmap.drafting.toml_text import pair
from transsmap_shared.errors import ConfigError
from transsmap_shared.files import read_small, write_atomically
from transsmap_shared.service.hub import Invitation
from transsmap_shared.settings import MAX_SETTINGS_BYTES

_DRAFT = "# Drafted by `transsmap join` ({}). This one file serves `agent release`, `fit` and `doctor`.\n"


def config_text(site: str, out: Path, keys: dict[str, Any], mapping: Sequence[str], *, answered: bool) -> str:
    """The whole file. Paths among the study's `keys` are written relative to it, so that its folder can move."""
    # Configs in one folder must not share a state, which holds a site's key and its privacy ledger.
    lines = [pair("site", site), pair("state", beside(out, "state").name), "", "[[studies]]"]
    lines += [pair(key, _relative(value, out) if isinstance(value, Path) else value) for key, value in keys.items()]
    body = "\n".join([*lines, *mapping, ""])
    return _DRAFT.format("with the owner's answers" if answered else _digest(body)) + body


def refuse_replacing(out: Path) -> None:
    """Only a draft that nobody has added to may be replaced."""
    if out.exists():
        content = read_small(out, MAX_SETTINGS_BYTES, ConfigError).decode(errors="replace")
        first, _, body = content.partition("\n")
        if content.strip() and f"{first}\n" != _DRAFT.format(_digest(body)):
            raise ConfigError(f"{out} exists, and is more than a fresh draft. Edit it, or move it away first.")


def beside(out: Path, name: str) -> Path:
    """The place of a file that belongs to the config `out`: state for site.toml, and oslo-state for oslo.toml."""
    return out.with_name(name if out.name == "site.toml" else f"{out.stem}-{name}")


def unpack(invitation: Invitation, out: Path) -> dict[str, Any]:
    """Write the study, the CA and the token beside the config, and give the keys that name them."""
    study, token, ca = (beside(out, name) for name in ("hub-study.toml", "hub-token", "hub-ca.pem"))
    write_atomically(study, invitation.study.encode(), private=False)
    write_atomically(token, f"{invitation.token}\n".encode())
    if invitation.ca:
        write_atomically(ca, invitation.ca.encode(), private=False)
    hub = {"url": invitation.url, "token_file": token.name} | ({"ca": ca.name} if invitation.ca else {})
    return {"study": study, "push": [hub]}


def _relative(path: Path, out: Path) -> str:
    folder, whole = out.parent.resolve(), path.parent.resolve() / path.name
    near = whole.is_relative_to(folder.parent)
    return Path(os.path.relpath(whole, folder) if near else whole).as_posix()


def _digest(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:8]
