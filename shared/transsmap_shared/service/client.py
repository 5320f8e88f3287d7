"""Calls to other sites' services: all at once, with retries, within one deadline and a size cap.

No message about a GET repeats what the other side sent, so none can carry a token or a forged line into a log.
The refusal of a PUT, which its sender reads at a terminal, quotes one line of the reason.
"""

import asyncio
import random
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache

import httpx

from transsmap_shared.background import in_background
from transsmap_shared.errors import ConfigError, ReleaseError, SourceError, TranssmapError
from transsmap_shared.release.message import MAX_RELEASE_BYTES, fields_of
from transsmap_shared.service.outbound import BAD_PROXY, Peer, PeerDownError, RefusedError
from transsmap_shared.service.tls import client_context

FIRST_PAUSE = 0.25  # seconds before the first retry; each pause is twice the last
LEAST_PATIENCE = 10.0  # seconds of silence before a peer counts as down, if the deadline is longer
LONGEST_REASON = 600  # characters

_UNUSED_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares plain HTTP the loading of roots
_CLIENT_CERTIFICATE = "Set 'cert' and 'key' to one from the CA that it trusts."
_CERTIFICATE_FAULTS = {  # by OpenSSL's X509_V_ERR numbers
    (9, 10): "has expired or is not valid yet. Check this machine's clock, or ask for a renewal",
    (62, 64): "is for another name. Use a name that it lists in {key!r}, or ask for a new certificate",
    (2, 18, 19, 20, 21): "comes from an unknown CA. Put the certificate of the CA that issued it in the file 'ca'",
}

Contexts = Callable[..., ssl.SSLContext]  # `client_context`, cached


@dataclass(frozen=True)
class Call:
    peer: Peer
    path: str
    refusals: Mapping[int, str] = field(default_factory=dict)  # what a status means on this route
    body: bytes | None = None  # makes it a PUT
    limit: int = MAX_RELEASE_BYTES  # on the reply


def call_all(calls: Sequence[Call], deadline: float, retries: int) -> list[bytes | TranssmapError]:
    """Each call's reply, or why there is none."""

    async def together() -> list[bytes | TranssmapError]:
        contexts = cache(client_context)  # loading the trusted roots takes longer than a call
        return await asyncio.gather(*(_call(call, contexts, deadline, retries) for call in calls))

    def run() -> list[bytes | TranssmapError]:
        # Not asyncio.run, which would wait past the deadline for a name lookup that hangs.
        with closing(asyncio.new_event_loop()) as loop:
            loop.set_default_executor(ThreadPoolExecutor(len(calls) or 1))
            replies = loop.run_until_complete(together())
            loop.run_until_complete(loop.shutdown_asyncgens())
            return replies

    return in_background(run).result()  # the caller's thread may already run a loop, as a notebook's does


async def _call(call: Call, contexts: Contexts, deadline: float, retries: int) -> bytes | TranssmapError:
    peer = call.peer
    failure: TranssmapError = PeerDownError(
        f"{peer.url} gave no whole reply within {deadline:g} s. "
        f"Ask its owner whether the {peer.service} is running, or raise 'deadline'."
    )
    try:
        async with asyncio.timeout(deadline), _client(peer, contexts, deadline) as client:
            for attempt in range(retries + 1):
                if attempt:
                    await asyncio.sleep(FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.9, 1.1))
                reply = await _attempt(client, call)
                if isinstance(reply, bytes):
                    return reply
                failure = reply
    except TimeoutError:
        pass
    except TranssmapError as error:
        return error
    return failure


def _client(peer: Peer, contexts: Contexts, deadline: float) -> httpx.AsyncClient:
    headers = {"Accept": "application/json", "Accept-Encoding": "identity", "Content-Type": "application/json"}
    if token := peer.read_token():
        headers["Authorization"] = f"Bearer {token}"
    proxy = None
    if peer.proxied:
        try:
            url = httpx.URL(peer.proxy_url)
        except httpx.InvalidURL:
            raise ConfigError(BAD_PROXY) from None
        proxy = httpx.Proxy(url, ssl_context=contexts(peer.ca, system=True) if url.scheme == "https" else None)
    return httpx.AsyncClient(
        headers=headers,
        verify=contexts(peer.ca, peer.cert, peer.key) if peer.encrypted else _UNUSED_CONTEXT,
        proxy=proxy,
        timeout=max(LEAST_PATIENCE, deadline / 3),
        trust_env=False,
    )


async def _attempt(client: httpx.AsyncClient, call: Call) -> bytes | SourceError:
    """The reply, or a failure that is worth another try. Any other failure is raised."""
    peer, at_proxy = call.peer, call.peer.proxied
    method, address = "GET" if call.body is None else "PUT", str(peer.url).rstrip("/") + call.path

    async def trace(step: str, _: object) -> None:
        nonlocal at_proxy
        at_proxy = at_proxy and not step.startswith("proxy.start_tls")  # the first step inside the tunnel

    try:
        async with client.stream(method, address, content=call.body, extensions={"trace": trace}) as reply:
            if reply.status_code == 200:
                return await _read(reply, call)
            if refusal := call.refusals.get(reply.status_code):
                explained = call.body is not None and reply.status_code in (409, 422)
                raise RefusedError(refusal + (_reason(await _read(reply, call)) if explained else ""))
    except httpx.TimeoutException:
        # TCP has been retrying all this time, so another try would only hold things up.
        silent = f"The outbound proxy, asked for {peer.url}," if at_proxy else peer.url
        raise PeerDownError(
            f"{silent} stayed silent for {client.timeout.read:.0f} s. "
            f"Ask its owner whether the {peer.service} is running and the firewall lets this machine in."
        ) from None
    except (httpx.InvalidURL, UnicodeError):
        raise SourceError(f"{peer.url} is not a valid address. Correct 'url'.") from None
    except (httpx.HTTPError, OSError) as error:
        return _broken_connection(error, peer, at_proxy)
    return _bad_status(reply.status_code, peer)


async def _read(reply: httpx.Response, call: Call) -> bytes:
    peer = call.peer
    if reply.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise SourceError(f"Its reply is compressed. Turn compression off in the proxy before the {peer.service}.")
    content = bytearray()
    async for chunk in reply.aiter_raw():
        content += chunk
        if len(content) > call.limit:
            raise SourceError(
                f"Its reply is larger than the limit of {call.limit:,} bytes. "
                f"Check that 'url' is the {peer.service}'s address."
            )
    return bytes(content)


def _reason(content: bytes) -> str:
    try:
        detail = str(fields_of(content).get("detail", ""))
    except ReleaseError:
        return ""
    return f' It says: "{"".join(filter(str.isprintable, detail[:LONGEST_REASON]))}"'


def _bad_status(status: int, peer: Peer) -> SourceError:
    """Return a failure that may pass, and raise one that will not."""
    if status >= 500 or status == 408:
        return PeerDownError(f"{peer.url} answered {status}. Ask its owner to look at the {peer.service}'s log.")
    if status == 429:  # not "down": a service slows only the callers whose tokens it refuses
        return SourceError("It answered 429, too many requests. Check the token, and try again in a minute.")
    if 300 <= status < 400:
        raise SourceError(
            f"It answered with a redirect ({status}), which is never followed. Set 'url' to the {peer.service} itself."
        )
    raise SourceError(
        f"It answered {status}. Check that 'url' is the {peer.service}'s address, and whether a proxy before it "
        "asks for https or a client certificate."
    )


def _broken_connection(error: Exception, peer: Peer, at_proxy: bool) -> SourceError:
    """Return a failure that may pass, and raise one that will not."""
    who, key = ("The outbound proxy", "proxy") if at_proxy else (peer.url, "url")
    if isinstance(error, httpx.ProxyError):
        return PeerDownError(
            f"The outbound proxy opened no tunnel to {peer.url}. "
            f"Check the password in 'proxy', that the proxy allows that address, and that the {peer.service} runs."
        )
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            known = (text.format(key=key) for codes, text in _CERTIFICATE_FAULTS.items() if cause.verify_code in codes)
            fault = next(known, f"is refused: {cause.verify_message}. Check 'ca', or ask for a new certificate")
            raise SourceError(f"{who} has a certificate that {fault}.")
        if isinstance(cause, ssl.SSLError) and (reason := getattr(cause, "reason", None)):
            if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason) and not at_proxy:
                raise SourceError(f"It refused this side's client certificate. {_CLIENT_CERTIFICATE}")
            if "EOF" not in reason:
                fix = "Most proxies take http:// in 'proxy'." if at_proxy else "Check that it serves https."
                raise SourceError(f"{who} did not complete TLS ({reason}). {fix}")
        if isinstance(cause, socket.gaierror):
            return PeerDownError(f"{who}: the name lookup failed. Check the host's spelling, and DNS.")
    if isinstance(error, httpx.ConnectError):
        return PeerDownError(
            f"{who} refused the connection or is unreachable. Check that it is running, the port, and the firewall."
        )
    hint = f"If it serves TLS, write https:// in {key!r}."
    if peer.encrypted and not at_proxy:
        hint = f"It may want a client certificate. {_CLIENT_CERTIFICATE}"
    return PeerDownError(f"{who} closed the connection without a whole reply. {hint}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
