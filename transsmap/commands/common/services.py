"""The commands that the agent and the coordinator both have: those on tokens and on backups."""

import errno
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from transsmap.commands.common.outputs import refuse_overwriting
from transsmap.commands.common.terminal import show, tell
from transsmap_shared.errors import StorageError
from transsmap_shared.wording import aligned

if TYPE_CHECKING:
    from transsmap_shared.service.backup import Keeper
    from transsmap_shared.service.tokens import Tokens

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The service's site.toml or coordinator.toml.")]
Backup = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]
Which = Annotated[str, typer.Argument(metavar="HOLDER_OR_ID", help="A holder, for all its tokens, or one id.")]
Expires = Annotated[
    str | None, typer.Option(metavar="WHEN", help="A span (90d, 12h) or a UTC date. By default, never.")
]


def print_token(secret: str) -> None:
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "standard output is closed")
        show(secret)
    except OSError as cause:
        raise StorageError(f"Cannot print the token: {cause.strerror}. None was issued; try again.") from None


def add_token_commands(
    app: typer.Typer, tokens_of: Callable[[Path], "Tokens"], limited_by: Literal["study", "role"]
) -> None:
    @app.command()
    def tokens(config: Config) -> None:
        """List the tokens."""
        lines = [["id", "holder", limited_by, "created", "expires", "status"]]
        for token in tokens_of(config).all():
            limit, created = getattr(token, limited_by) or "any", f"{token.created:%Y-%m-%d}"
            expires = f"{token.expires:%Y-%m-%d %H:%M} UTC" if token.expires else "never"
            lines.append([token.id, token.holder, limit, created, expires, token.status])
        if len(lines) > 1:
            show(aligned(lines, 0))
        else:
            tell("There are no tokens yet. The `token` command makes one.")

    @app.command()
    def revoke(config: Config, which: Which) -> None:
        """Revoke a holder's tokens. A running service refuses them at once."""
        for token in tokens_of(config).revoke(which):
            show(f"Token {token.id} of {token.holder} is revoked.")


def add_backup_commands(app: typer.Typer, keeper_of: Callable[[Path], "Keeper"]) -> None:
    @app.command()
    def backup(config: Config, file: Backup) -> None:
        """Copy the state to FILE, and check the copy. Safe while the service runs."""
        keeper = keeper_of(config)
        refuse_overwriting(file, [config, *keeper.config.own_files()])
        keeper.back_up(file)
        show(f"Wrote and checked {file}. It is as confidential as the rows.")

    @app.command()
    def restore(config: Config, file: Backup) -> None:
        """Bring back a backup. What can be read of the newer state is kept, and what may be forgotten is named."""
        if told := keeper_of(config).restore(file):
            show(f"Restored {file}.")
            tell("\n".join(told))
        else:
            show(f"Restored {file}. The state was sound, so all that was done since the backup is kept.")
