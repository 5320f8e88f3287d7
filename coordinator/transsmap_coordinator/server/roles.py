"""What each token may do."""

from collections.abc import Collection
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from transsmap_shared.service.guard import token_of
from transsmap_shared.service.tokens import Token

PREDICTORS = ("predict", "analyst")
ANALYSTS = ("analyst",)


def require(token: Token, roles: Collection[str]) -> Token:
    if token.role not in roles:
        raise HTTPException(
            403,
            f"This needs a token with the role {' or '.join(roles)}, and this one has the role {token.role}. "
            "The service's operator gives a role with `transsmap coordinator token --role`.",
        )
    return token


class _Bearer(HTTPBearer):
    """The token that the guard let in, if it has one of the roles. It also tells the schema that one is needed."""

    def __init__(self, *roles: str) -> None:
        super().__init__(scheme_name="token")
        self._roles = roles

    async def __call__(self, request: Request) -> Token:  # type: ignore[override]
        return require(token_of(request.scope), self._roles)


Predictor = Annotated[Token, Depends(_Bearer(*PREDICTORS))]
Analyst = Annotated[Token, Depends(_Bearer(*ANALYSTS))]
Member = Annotated[Token, Depends(_Bearer("source", *ANALYSTS))]
Pusher = Annotated[Token, Depends(_Bearer("source"))]
