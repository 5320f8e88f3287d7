"""Bounds on a service's connections, in number and in time, that strangers cannot turn against a token's holder.

uvicorn accepts without limit, sees a connection only after its TLS handshake, and waits for ever on a peer
that neither sends nor reads. So the accepting is done here.
"""

import asyncio
import socket
import time
from contextlib import suppress

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from transsmap_shared.service.gate import is_admitted

MAX_CONNECTIONS = 256
IDLE_SECONDS = 30.0  # for a handshake and a request's head, or to take a reply
GRACE_SECONDS = 1.0  # to show a token, before a full service gives the place to a newcomer


class _Connection(H11Protocol):
    def __init__(self, peer: socket.socket, server: uvicorn.Server) -> None:
        super().__init__(server.config, server.server_state, server.lifespan.state)
        self._peer = peer
        self._opening = asyncio.create_task(self._shake_hands())
        self.progressed = self.vouched = time.monotonic()

    @property
    def is_served(self) -> bool:
        """Whether the service is at work on a request with a valid token."""
        return self.cycle is not None and not self.cycle.response_started and is_admitted(self.cycle.scope)

    @property
    def is_over(self) -> bool:
        return self._peer.fileno() < 0

    def on_response_complete(self) -> None:
        self.progressed = time.monotonic()
        if is_admitted(self.cycle.scope):
            self.vouched = self.progressed
        self.cycle.body = bytearray()  # what came of a body that nobody read
        super().on_response_complete()

    def hang_up(self) -> None:
        """Beneath TLS, whose own goodbye waits for the peer."""
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)

    async def _shake_hands(self) -> None:
        with suppress(OSError):
            await self.loop.connect_accepted_socket(lambda: self, self._peer, ssl=self.config.ssl)


class BoundedServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._open: set[_Connection] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._listener.setblocking(False)
        self._listener.listen(self.config.backlog)
        self._accepting = asyncio.create_task(self._accept())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    async def on_tick(self, counter: int) -> bool:
        now = time.monotonic()
        self._forget_closed()
        for connection in self._open:
            if connection.is_served:
                connection.progressed = now
            elif now - connection.progressed > IDLE_SECONDS:
                connection.hang_up()
        return await super().on_tick(counter)

    async def _accept(self) -> None:
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # the peer has left already, or the process has no file to spare
                await asyncio.sleep(0.01)
                continue
            await self._make_room()
            self._open.add(_Connection(peer, self))
            await asyncio.sleep(0)  # `sock_accept` does not yield while peers are waiting

    async def _make_room(self) -> None:
        """When full, end the connection that has gone longest without a valid token."""
        while len(self._open) >= MAX_CONNECTIONS and self._forget_closed() >= MAX_CONNECTIONS:
            spare = min((each for each in self._open if not each.is_served), key=lambda c: c.vouched, default=None)
            if spare and time.monotonic() - spare.vouched > GRACE_SECONDS:
                spare.hang_up()
                self._open.remove(spare)
            else:
                await asyncio.sleep(0.05)

    def _forget_closed(self) -> int:
        self._open = {each for each in self._open if not each.is_over}
        return len(self._open)
