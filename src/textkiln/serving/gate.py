"""Check the token and the body's size before the body is read."""

import secrets
from typing import Any

from fastapi import HTTPException
from fastapi.responses import JSONResponse

MAX_BODY_BYTES = 1_000_000


class Gate:
    def __init__(self, app: Any, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, received = dict(scope["headers"]), 0
        too_large = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes."

        async def counted() -> Any:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MAX_BODY_BYTES:
                raise HTTPException(413, too_large)
            return message

        handler = self._app
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if self._token and scope["path"] != "/health":
            if scheme.lower() != b"bearer" or not secrets.compare_digest(given, self._token):
                detail = {"detail": "Send the header Authorization: Bearer TOKEN."}
                handler = JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})
        if handler is self._app and int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            handler = JSONResponse({"detail": too_large}, 413)
        await handler(scope, counted, send)
