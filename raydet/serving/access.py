"""Who may use the endpoint: this machine, or whoever has the token."""

import hmac
import ipaddress
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from raydet.api_token import TOKEN_VARIABLE, api_token
from raydet.errors import UserError


def check_exposure(host: str) -> None:
    try:
        private = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = False
    if not private and not api_token():
        raise UserError(
            f"Other machines can reach {host}. Set {TOKEN_VARIABLE} to a secret, or use 127.0.0.1."
        )


async def authorised(
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    if api_token() and not (given and hmac.compare_digest(given.credentials.encode(), api_token().encode())):
        raise HTTPException(
            401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
        )
