"""What a running service holds, and how a request reaches that."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.server.bodies import FitState, may_give
from transsmap_coordinator.server.monitor import Monitor
from transsmap_coordinator.server.worker import Worker
from transsmap_coordinator.store import Store
from transsmap_shared.service.gate import Gate, token_of
from transsmap_shared.service.tokens import Token

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


@dataclass
class Fit:
    state: FitState
    fitting: asyncio.Task[tuple[str, str]]
    """Can be cancelled, unlike the storing that follows it."""
    end: asyncio.Task[str | Exception]
    """The stored model's summary, or why there is none."""


@dataclass(frozen=True)
class Session:
    token: Token
    ends: float  # in Unix time
    origin: str | None
    """Where the browser was when it signed in, which a proxy may keep from this service."""
    csrf: str
    """Each form carries it. Another site can make a browser send the cookie, but cannot read this."""


class Service:
    def __init__(self, config: CoordinatorConfig) -> None:
        self.config, self.study = config, config.load_study().name
        self.store, self.monitor = Store(config.state), Monitor()
        self.fitter, self.validator = Worker(config.limits.fit_seconds), Worker(config.limits.fit_seconds)
        self.fits: dict[str, Fit] = {}  # the newest is last
        self.loaded: dict[str, FittedModel] = {}  # the most recently used is last
        self.sessions: dict[str, Session] = {}  # by cookie
        self.sign_ins = Gate(self.store.tokens)
        self.parsing = CapacityLimiter(2)  # parsed rows take many times their size in memory


class Call(Request):
    """A request, with the service that it is for."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.scope, request.receive)
        self.service: Service = request.app.state.service
        self.config, self.store = self.service.config, self.service.store

    @property
    def token(self) -> Token:
        """The one that it was let in with, as a bearer or through a session."""
        return token_of(self.scope)

    async def note(self, action: str, model: str | None = None, detail: str | None = None) -> None:
        """Enter in the record what the token's holder did."""
        await to_thread.run_sync(self.store.note, self.token, action, model, detail)


class CallRoute(APIRoute):
    """A route whose handler is given its request as a `Call`."""

    def get_route_handler(self) -> Handler:
        return partial(self.answer, super().get_route_handler())

    async def answer(self, usual: Handler, request: Request) -> Response:
        return await usual(Call(request))


class Roles(HTTPBearer):
    """Refuses a token that has none of these roles. It also tells the schema that a token is needed."""

    def __init__(self, *roles: str) -> None:
        super().__init__(scheme_name="token")
        self.roles = roles

    async def __call__(self, request: HTTPConnection) -> None:
        if (role := token_of(request.scope).role) not in self.roles:
            raise HTTPException(
                403,
                f"This needs a token with the role {' or '.join(self.roles)}, and this one has the role {role}. "
                "The service's operator gives a role with `transsmap coordinator token --role`.",
            )


PREDICTORS, ANALYSTS = Roles("predict", "analyst"), Roles("analyst")


def api_router(*needs: Roles) -> APIRouter:
    """For routes that programs call. Without the roles that they all need, each must name its own."""
    return APIRouter(route_class=CallRoute, dependencies=[*map(Depends, needs)], responses=may_give(401, 403, 429))
