"""Where one source's coefficients come from, and how to know that they are its own."""

from dataclasses import dataclass

from transsmap_coordinator.sources.published import Published
from transsmap_shared.errors import ConfigError
from transsmap_shared.files import PathLike
from transsmap_shared.release.wire import Release
from transsmap_shared.service.outbound import Peer

KINDS = ("url", "file", "push", "published", "given")


@dataclass(frozen=True, kw_only=True)
class Source(Peer):
    """Where to get one source's coefficients, and how to know that they are its own.

    Give exactly one of `url`, `file`, `published`, `given` and `push`.

    Parameters
    ----------
    url
        The address of a running agent.
    token, token_file, token_env
        The token that the agent's owner issued, or the file or environment variable that holds it.
    ca
        The certificate of an authority to trust, in place of the system's.
    cert, key
        This side's client certificate and its key, if the agent demands one.
    proxy
        An outbound proxy, as "host:port".
    file
        A release's file.
    push
        In a coordinator, marks a site that sends its release itself.
    published
        A published model's file.
    given
        A `Release` or `Published` that is already in hand.
    name
        Only a release of the site with this name is taken.
    public_key
        Only a release that is signed by this key is taken. `transsmap agent key` prints it at the source.

    Examples
    --------
    >>> agent = transsmap.Source("https://bonn.example.org:8101", token_file="bonn.token", name="bonn")
    >>> mailed = transsmap.Source(file="inbox/lyon.json", name="lyon")
    """

    service = "agent"

    file: PathLike | None = None
    push: bool = False
    published: PathLike | None = None
    given: Release | Published | None = None
    name: str | None = None
    public_key: str | None = None

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ConfigError("A source needs either 'url' or 'file', or 'published' or push = true. Give one of them.")
        if self.published and self.public_key:
            raise ConfigError("A published model is not signed. Remove 'public_key'.")
        super().__post_init__()

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def place(self) -> str:
        return str(self.url or self.file or self.published or self.kind)
