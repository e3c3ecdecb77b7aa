"""Serve the SuperLink's Fleet API over TLS, in a thread. Its other APIs are never created."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.error import http_error_translator
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.types import ASGIApp

from textkiln._support.sockets import listen_on
from textkiln.errors import InputError, first_line
from textkiln.federated.backends.network.credentials import Federation, join_address, split_address


def fleet_api(states: LinkStateFactory) -> FastAPI:
    layers = [
        Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
        Middleware(ProtobufTranslationMiddleware),
        Middleware(NodeAuthMiddleware),
    ]
    app = FastAPI(openapi_url=None, middleware=layers)
    app.state.linkstate_factory, app.state.enable_supernode_auth = states, True
    app.include_router(router)
    return app


@contextmanager
def listening(
    app: ASGIApp, federation: Federation, listen: str | None
) -> Iterator[Callable[[], bool]]:
    """Yield a test of whether the server still runs."""
    config = uvicorn.Config(
        app,
        ssl_certfile=federation.certificate,
        ssl_keyfile=federation.key,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(
            f"Cannot use the certificate and key in {federation.folder} ({first_line(error)})."
        ) from error
    with _bound(federation.address, listen) as port:
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([port],), daemon=True)
        thread.start()
        try:
            yield thread.is_alive
        finally:
            server.should_exit = True
            thread.join(3)


def _bound(address: str, listen: str | None) -> socket.socket:
    host, port = split_address(address)
    if listen:
        host, port = split_address(listen, port)
    elif host not in ("localhost", "127.0.0.1", "::1"):
        # The name that sites use may be a router's, so it need not be an address of this machine.
        host = "::" if ":" in host else "0.0.0.0"
    try:
        return listen_on(host, port)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {join_address(host, port)} ({first_line(error)}). Is another "
            "coordinator running? `listen=` names another address."
        ) from error
