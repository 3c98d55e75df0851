"""What stands between a client and the members: the token, and the limits on size and load."""

import hmac
import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from raydet.errors import UserError

TOKEN_VARIABLE = "RAYDET_API_TOKEN"
MAX_IMAGES = 16
CLIENT_LEFT = 499  # the status that nginx and Serve count it under


def check_exposure(host: str) -> None:
    try:
        private = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = False
    if not private and not api_token():
        raise UserError(
            f"Other machines can reach {host}. Set {TOKEN_VARIABLE} to a secret, or use 127.0.0.1."
        )


def api_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


async def authorised(
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    if api_token() and not (given and hmac.compare_digest(given.credentials.encode(), api_token().encode())):
        raise HTTPException(
            401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
        )


def unavailable(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "2"})


class Room:
    """A count of things in progress. What would pass the limit is turned away, not queued."""

    def __init__(self) -> None:
        self.taken = 0

    @contextmanager
    def take(self, amount: int, limit: int) -> Iterator[None]:
        if self.taken + amount > limit:
            raise unavailable("The server is full.")
        self.taken += amount
        try:
            yield
        finally:
            self.taken -= amount
