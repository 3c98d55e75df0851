"""What stands between a client and the members: the token, and the limits on size and load."""

import asyncio
import hmac
import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from raydet.errors import UserError

TOKEN_VARIABLE = "RAYDET_API_TOKEN"
MAX_BODY = 64 << 20
MAX_IMAGES = 16
UPLOAD_SECONDS = 120  # a stalled upload must not hold its place for ever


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


async def read_uploads(request: Request) -> tuple[list[tuple[str | None, bytes]], bool]:
    """Each image's name and bytes, and whether the client expects a list of answers."""
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if max(received, int(request.headers.get("content-length", 0))) > MAX_BODY:
            raise HTTPException(413, f"The body is over {MAX_BODY >> 20} MB. Send less at a time.")
        return message

    limited = Request(request.scope, receive_within_limit)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if not request.headers.get("content-type", "").lower().startswith("multipart/"):
                return [(None, await limited.body())], False
            async with limited.form() as form:
                parts = form.multi_items()
                files = [
                    part for key, part in parts if key in ("image", "images") and isinstance(part, UploadFile)
                ]
                if not files or len(files) < len(parts):
                    fix = "Send only files, in the field `image`, as in curl -F image=@a.jpg."
                    raise HTTPException(400, f"{fix} Options go in the URL.")
                several = len(files) > 1 or "images" in form
                return [(file.filename, await file.read()) for file in files], several
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The upload did not finish.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body is malformed ({error}).") from None
