"""A member's side of a hub: the invitation that it is sent, and the two questions that it may ask."""

from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from transsmap_shared.errors import ConfigError, ReleaseError, SourceError, TranssmapError
from transsmap_shared.files import PathLike, read_small
from transsmap_shared.release.message import fields_of
from transsmap_shared.release.wire import Name
from transsmap_shared.service.outbound import DEADLINE, RETRIES, Peer
from transsmap_shared.settings import MAX_SETTINGS_BYTES, Settings, check_settings
from transsmap_shared.text import decode

HOLDER = "-"
"""In an address, this stands for the site that holds the token. A proxy would rewrite a name such as "A//B"."""

MAX_INVITATION_BYTES = 4 * MAX_SETTINGS_BYTES
MAX_NETWORK_BYTES = 256 << 20

REFUSALS = {
    401: "It refused the token (401): missing, wrong, expired or revoked. Ask its owner for a new one.",
    403: "It does not take this from this site (403). Its owner must invite the site, or list it with push = true "
    "and issue the token with `transsmap coordinator token CONFIG SITE --role source`.",
    404: "It has no such route (404). Check 'url', and that its transsmap is as new as this one.",
}


class Invitation(Settings):
    """All that one site needs to take part through a hub. It holds a token, so it is as secret as a password.

    Attributes
    ----------
    site : the name under which the site must release.
    url : the hub's address.
    token : lets the site push its own releases and fetch the network model.
    ca : the certificate of the authority behind the hub's, in PEM form, or None for the system's authorities.
    study : the text of the study file.

    Examples
    --------
    >>> if Invitation.is_one("bergen.invitation.json"):
    ...     print(Invitation.load("bergen.invitation.json").url)
    """

    invitation: Literal[1] = 1  # the format, and what tells this file from any other
    site: Name
    url: str
    token: Annotated[str, Field(repr=False, pattern=r"^[!-~]{1,200}$")]
    ca: str | None = None
    study: str

    @staticmethod
    def is_one(path: PathLike) -> bool:
        """Whether the file is meant as an invitation, whole or not. A study file never begins with a brace."""
        return _text_of(path).lstrip().startswith("{")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The invitation in the file `path`, or a ConfigError that repeats nothing of it."""
        fields = {}
        with suppress(ReleaseError):
            fields = fields_of(_text_of(path))
        if "invitation" not in fields:
            raise ConfigError(f"{path} is not an invitation, or is damaged. Ask the hub's lead to send it again.")
        if isinstance(format := fields["invitation"], int) and format > 1:
            raise ConfigError(f"{path} was written by a newer transsmap. Upgrade transsmap here.")
        invitation = check_settings(cls, fields, str(path))
        Peer(invitation.url)
        return invitation

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


class Membership(BaseModel):
    """What a coordinator knows of the site that holds a token."""

    site: Name
    study: Name
    fingerprint: Name
    may_push: bool


def greet(peer: Peer, *, deadline: float = DEADLINE) -> Membership:
    """Prove the address, the certificate and the token. The coordinator then shows the site as having joined.

    Returns what the coordinator `peer` knows of this site, or raises a SourceError within `deadline` seconds.
    """
    try:
        return Membership.model_validate_json(_get(peer, f"/v1/sources/{HOLDER}", {}, deadline, retries=0))
    except ValidationError:
        raise SourceError("Its reply is not a coordinator's. Check 'url'.") from None


def fetch_network(peer: Peer, *, deadline: float = DEADLINE, retries: int = RETRIES) -> bytes:
    """The content of the current network.json at the hub `peer`, unchecked, or a SourceError that says why not."""
    none = "It has no network model to give (404). It is not a hub, or its lead has yet to fit and approve one."
    return _get(peer, "/v1/network", {404: none}, deadline, retries)


def _get(peer: Peer, path: str, refusals: dict[int, str], deadline: float, retries: int) -> bytes:
    from transsmap_shared.service.client import Call, call_all  # httpx is slow to import

    (reply,) = call_all([Call(peer, path, REFUSALS | refusals, limit=MAX_NETWORK_BYTES)], deadline, retries)
    if isinstance(reply, TranssmapError):
        raise reply
    return reply


def _text_of(path: PathLike) -> str:
    return decode(read_small(path, MAX_INVITATION_BYTES, ConfigError)) or ""
