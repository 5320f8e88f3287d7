"""transsmap coordinator ...: the target's web service and its clients' tokens."""

from enum import StrEnum
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from transsmap.commands.common.outputs import refuse_overwriting
from transsmap.commands.common.services import Expires, add_backup_commands, add_token_commands, print_token
from transsmap.commands.common.terminal import show
from transsmap_shared.errors import warn
from transsmap_shared.files import write_atomically

if TYPE_CHECKING:
    from transsmap_coordinator.config import CoordinatorConfig
    from transsmap_shared.service.backup import Keeper
    from transsmap_shared.service.tokens import Tokens

app = typer.Typer(help="Serve fits and predictions over HTTP, and control who may ask.", no_args_is_help=True)

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="The target's coordinator.toml.")]


@app.command()
def serve(config: Config) -> None:
    """Fit, keep models and predict for those with a token: in a browser, or by the routes at /docs."""
    from transsmap_coordinator.server import app as service

    service.serve(_load(config))


class Role(StrEnum):
    predict = "predict"
    analyst = "analyst"
    source = "source"


_ROLES = (
    "predict: ask approved models. analyst: also fit, approve, and fetch reports and files. "
    "source: push the release of the site that HOLDER names, and fetch a hub's network model."
)


@app.command()
def token(
    config: Config,
    holder: Annotated[
        str, typer.Argument(metavar="HOLDER", help="Who it is for, as the log and the record name them.")
    ],
    role: Annotated[Role, typer.Option(help=_ROLES)] = Role.predict,
    expires: Expires = None,
) -> None:
    """Print a new token, once. Only its hash is kept."""
    from transsmap_coordinator.hub import with_members
    from transsmap_shared.service.tokens import parse_expiry

    settings = _load(config)
    _tokens(config).issue(holder, expires=parse_expiry(expires), role=role.value, hand_over=print_token)
    if role is Role.source and settings.is_hub and settings.study.exists():
        settings = with_members(settings, settings.load_study().name)
    if role is Role.source and not settings.pusher(holder):
        warn(f"This token can push nothing until {config} has [sources.{holder}] with push = true.")


@app.command()
def invite(
    config: Config,
    site: Annotated[str, typer.Argument(metavar="SITE", help="The name under which the site will release.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the invitation here.")],
    url: Annotated[str | None, typer.Option(help="The hub's address, in place of the config's.")] = None,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="Its CA, in place of the config's.")] = None,
    expires: Expires = None,
) -> None:
    """Make a site a member of this hub, and write the one file that it needs: the study, address, CA and a token."""
    from transsmap_coordinator import hub
    from transsmap_shared.service.hub import Invitation
    from transsmap_shared.service.tokens import parse_expiry

    settings = _load(config)
    settings = settings.model_copy(update={"url": url or settings.url, "ca": ca or settings.ca})
    refuse_overwriting(out, [config, *settings.own_files()])

    def write(invitation: Invitation) -> None:
        write_atomically(out, invitation.to_json().encode())
        show(f"Wrote {out}, which invites {invitation.site} to {invitation.url}.")

    hub.invite(settings, site, write, expires=parse_expiry(expires))
    show("It holds a token, so send it as you would a password. The site then runs:")
    show(f"  transsmap join {quote(out.name)} ITS_TABLE --out site.toml")


def _load(config: Path) -> "CoordinatorConfig":
    from transsmap_coordinator.config import CoordinatorConfig

    return CoordinatorConfig.load(config)


def _tokens(config: Path) -> "Tokens":
    from transsmap_coordinator.store import Store

    return Store(_load(config).state).tokens


def _keeper(config: Path) -> "Keeper":
    from transsmap_coordinator.restoring import CoordinatorKeeper

    return CoordinatorKeeper(_load(config))


add_token_commands(app, _tokens, "role")
add_backup_commands(app, _keeper)
