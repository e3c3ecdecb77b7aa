"""The page's routes. It answers only its own page, given its token."""

import gc
import ipaddress
import os
import re
import secrets
import socket
import sys
import tempfile
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from textkiln._support.progress import log
from textkiln.errors import TextkilnError, import_extra
from textkiln.labelling.page.advisor import Advisor
from textkiln.labelling.project import Project

uvicorn = import_extra("uvicorn", "serve")
import_extra("fastapi", "serve")
from fastapi import FastAPI, Request  # noqa: E402
from fastapi.exceptions import RequestValidationError  # noqa: E402
from fastapi.responses import JSONResponse, Response  # noqa: E402

from textkiln.labelling.page.desk import ConflictError, Desk  # noqa: E402
from textkiln.labelling.page.messages import Change  # noqa: E402
from textkiln.labelling.page.views import Json, Setting, Views  # noqa: E402

_SCRIPTS = ("page", "session", "choices", "matching", "review", "progress", "naming", "parts")
# The same for every project, and so given to anyone.
_PUBLIC = {"page.css": "text/css"} | {f"{name}.js": "text/javascript" for name in _SCRIPTS}
_FILES = {"": "text/html"} | _PUBLIC
_LOOPBACK = re.compile(r"(127(\.\d+){3}|localhost|\[::1\])(:\d+)?")
_MAX_BODY_BYTES = 1_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def make_app(project: Project, advisor: Advisor, token: str, setting: Setting) -> FastAPI:
    app, views = FastAPI(openapi_url=None), Views(project, advisor, setting)
    desk = Desk(project, views)

    def at_desk(act: Callable[..., Json]) -> Callable[..., Any]:
        @wraps(act)  # FastAPI then reads the request into that method's arguments.
        async def route(**given: Any) -> Response:
            with advisor.lock:
                if desk.take_edits() or "change" in given:
                    advisor.note_change()
                return JSONResponse(act(**given))

        return route

    for view in (views.state, views.tally, views.labelled, views.progress, views.naming):
        app.get(f"/api/{view.__name__}")(at_desk(view))
    for act in (desk.answer, desk.undo, desk.edit_class, desk.take_themes, desk.unskip):
        app.post(f"/api/{act.__name__}")(at_desk(act))

    @app.post("/api/leave")
    async def leave(change: Change) -> None:
        views.turns.release(change.tab)

    @app.middleware("http")
    async def guard(request: Request, handle: Any) -> Response:
        response: Response
        if refusal := _refusal(request, setting.shared):
            response = JSONResponse({"detail": refusal}, 403)
        else:
            response = _locked(request, token) or await handle(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(OSError)
    @app.exception_handler(TextkilnError)
    async def explain(_: Request, error: Exception) -> Response:
        status = (
            409 if isinstance(error, ConflictError) else 507 if isinstance(error, OSError) else 400
        )
        return JSONResponse({"detail": setting.respell(str(error))}, status)

    @app.exception_handler(RequestValidationError)
    async def reject(_: Request, __: Exception) -> Response:
        return JSONResponse({"detail": "The request is not one that the page makes."}, 422)

    @app.get("/{name:path}")
    async def page(name: str) -> Response:
        if name not in _FILES:
            return JSONResponse({"detail": "Not found."}, 404)
        content = files(__package__).joinpath(name or "page.html").read_bytes()
        return Response(content, media_type=_FILES[name])

    return app


def _locked(request: Request, token: str) -> Response | None:
    """The token is never a cookie, which a browser would send to every port of this machine."""
    path, given = request.scope["path"], request.query_params.get("token", "")
    if path[1:] in _PUBLIC or secrets.compare_digest(given.encode(), token.encode()):
        return None
    if path == "/":
        content = files(__package__).joinpath("locked.html").read_bytes()
        return Response(content, 403, media_type="text/html")
    detail = "The token is missing or out of date. Open the address that textkiln label printed."
    return JSONResponse({"detail": detail}, 403)


def _refusal(request: Request, shared: bool) -> str | None:
    headers = request.headers
    host = headers.get("host", "")
    # Another site can point its own name at this address, so the name is checked too.
    if not (shared or _LOOPBACK.fullmatch(host)):
        return "Open the page as 127.0.0.1 or localhost."
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    following_a_link = headers.get("sec-fetch-mode") == "navigate" and request.url.path == "/"
    if headers.get("origin", own := f"http://{host}") != own or (foreign and not following_a_link):
        return "Requests from other sites' pages are refused."
    if request.method == "POST":
        if not headers.get("content-type", "").startswith("application/json"):
            return "Send JSON."
        if int(headers.get("content-length", _MAX_BODY_BYTES)) >= _MAX_BODY_BYTES:
            return f"Send a Content-Length under {_MAX_BODY_BYTES:,}."
    return None


@contextmanager
def forwarding_file(address: str, folder: Path) -> Iterator[str]:
    """A private file that leads to the address, since any user can list a browser's arguments.

    It lies in the project's folder, because a sandboxed browser has temporary files of its own.
    """
    with tempfile.TemporaryDirectory(dir=folder, prefix="open-") as private:
        path = Path(private, "label.html").absolute()
        path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">')
        yield path.as_uri()


def serve_page(
    project: Project,
    listener: socket.socket,
    model: Sequence[str] | None,
    device: str,
    setting: Setting,
) -> None:
    """Until Ctrl-C."""
    advisor, token = Advisor(project, model, device), secrets.token_hex(24)
    bound, port = ipaddress.ip_address(listener.getsockname()[0]), listener.getsockname()[1]
    setting = setting._replace(shared=not bound.is_loopback)
    # uvicorn's own logging set-up would close every handler in the process.
    config = uvicorn.Config(
        make_app(project, advisor, token, setting), log_config=None, log_level="warning"
    )
    server = uvicorn.Server(config)
    host = f"[{bound}]" if bound.version == 6 else str(bound)
    here = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    own = {"labeller": project.labeller} if project.labeller else {}
    address = f"http://{here}:{port}/?{urlencode({'token': token} | own)}"
    sys.setswitchinterval(0.001)  # A request must not queue behind the advisor's Python.
    gc.freeze()
    advisor.start(lambda: setattr(server, "should_exit", True))
    print(f"Label at {address} and press Ctrl-C here to stop.", flush=True)
    if setting.shared:
        there = socket.gethostname() if bound.is_unspecified else host
        print(f"Give colleagues http://{there}:{port}/?token={token}", flush=True)
        log.warning("The page is not encrypted, so share it only on a network that you trust.")
    # Without a screen, a text browser would take over the terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if has_screen and sys.stdout.isatty():
            webbrowser.open(stack.enter_context(forwarding_file(address, project.folder)))
        server.run([listener])
    advisor.stop()
    if advisor.failure:
        raise advisor.failure
