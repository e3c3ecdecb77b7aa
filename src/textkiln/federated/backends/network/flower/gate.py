"""What stands between the port and Flower, and decides before any request body is read."""

import time
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from http import HTTPStatus

from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from textkiln.errors import InputError
from textkiln.federated.backends.network.credentials import Federation

_UPLOAD = "/v1/fleet/push-object"
# Not among them: registering a node, and fetching a run's code.
_OPEN = {_UPLOAD} | {
    f"/v1/fleet/{name}"
    for name in (
        "activate-node deactivate-node send-node-heartbeat pull-messages pull-object "
        "push-messages confirm-message-received"
    ).split()
}
_SMALL_REQUEST_BYTES = 100_000
_SECONDS_BETWEEN_READS = 0.2


class Gate:
    """Flower checks each request's signature afterwards; a key alone gets nobody in."""

    def __init__(self, app: ASGIApp, federation: Federation, keys: dict[str, str]) -> None:
        self._app, self._federation, self._keys = app, federation, keys
        self._sites = {_header(key): site for site, key in keys.items()}
        self._revoked: set[str] = set()
        self._read_at = float("-inf")
        self.expect(0)

    def expect(self, size: int) -> None:
        """From now on, each site may upload this many bytes."""
        self._allowance = size
        self._uploaded: Counter[str] = Counter()

    def sent_too_much(self, site: str) -> bool:
        return self._uploaded[site] > self._allowance

    def is_revoked(self, site: str) -> bool:
        return _header(self._keys[site]) in self._revoked_keys()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope))
        await (Response(status_code=refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> HTTPStatus | None:
        key = headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, "")
        if path not in _OPEN:
            return HTTPStatus.NOT_FOUND
        if key in self._revoked_keys():
            return HTTPStatus.GONE
        if key not in self._sites:
            return HTTPStatus.UNAUTHORIZED
        if "content-length" not in headers or "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED
        size = int(headers["content-length"])
        too_large = size > _SMALL_REQUEST_BYTES
        if path == _UPLOAD:
            self._uploaded[self._sites[key]] += size
            too_large = self.sent_too_much(self._sites[key])
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE if too_large else None

    def _revoked_keys(self) -> set[str]:
        if time.monotonic() > self._read_at + _SECONDS_BETWEEN_READS:
            # If the folder has gone, the keys read last still hold.
            with suppress(InputError, OSError):
                self._revoked = set(map(_header, self._federation.members()[1]))
            self._read_at = time.monotonic()
        return self._revoked


def _header(key: str) -> str:
    return b64encode(key.encode()).decode()
