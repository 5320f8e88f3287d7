"""Taking a port, and serving on it until a signal says stop."""

import errno
import os
import signal
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from starlette.types import ASGIApp

from transsmap_shared.errors import ConfigError
from transsmap_shared.service.connections import BoundedServer
from transsmap_shared.service.logs import log, take_over_logging
from transsmap_shared.service.tls import ServerSettings

SHUTDOWN_SECONDS = 20


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    tls: ssl.SSLContext | None

    def serve(self, app: ASGIApp) -> None:
        """Serve until SIGTERM or Ctrl-C, then finish the requests in hand and return."""
        take_over_logging()
        server = self.server(app)
        for stop in (signal.SIGINT, signal.SIGTERM):  # else uvicorn ends by dying of the signal
            signal.signal(stop, server.handle_exit)
        host, port = self.socket.getsockname()[:2]
        log("started", url=f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}")
        server.run()
        log("stopped")

    def server(self, app: ASGIApp) -> uvicorn.Server:
        tls = self.tls
        config = uvicorn.Config(
            app,
            loop="asyncio",
            ws="none",
            workers=1,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            headers=[("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff")],
            ssl_context_factory=(lambda *_: tls) if tls else None,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        return BoundedServer(config, self.socket)


@contextmanager
def listening(settings: ServerSettings) -> Iterator[Listener]:
    """Check the TLS settings and take the port, so that a service fails before it has done any work."""
    tls = settings.server_context()
    host, port = settings.address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        taken = socket.create_server((host, port), family=family)
    except OSError as cause:
        if cause.errno == errno.EADDRINUSE:
            fix = "the port is already in use. Stop what is using it, or change 'listen'."
        else:
            why = os.strerror(cause.errno) if cause.errno and cause.errno > 0 else "unknown host"
            fix = f"{why}. Set 'listen' to an address of this machine and a port above 1023."
        raise ConfigError(f"Cannot listen on {settings.listen}: {fix}") from None
    with taken:
        # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
        taken.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Listener(taken, tls)
