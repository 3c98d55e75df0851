"""The secret that `raydet serve` asks for, and that raydet's own clients send."""

import os

TOKEN_VARIABLE = "RAYDET_API_TOKEN"


def api_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def token_headers() -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if (token := api_token()) else {}
