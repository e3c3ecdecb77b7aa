"""The page's routes. It listens on loopback, and answers only its own page, given its token."""

import gc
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

from textkiln.errors import TextkilnError, import_extra
from textkiln.labelling.page.advisor import Advisor
from textkiln.labelling.project import Project

uvicorn = import_extra("uvicorn", "serve")
import_extra("fastapi", "serve")
from fastapi import FastAPI, Request  # noqa: E402
from fastapi.exceptions import RequestValidationError  # noqa: E402
from fastapi.responses import JSONResponse, Response  # noqa: E402

from textkiln.labelling.page.desk import ConflictError, Desk, Json, Wording  # noqa: E402

_FILES = {"": "text/html", "page.js": "text/javascript", "page.css": "text/css"}
_PUBLIC = ("/page.js", "/page.css")  # the same for every project
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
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


def make_app(project: Project, advisor: Advisor, token: str, wording: Wording) -> FastAPI:
    app, desk = FastAPI(openapi_url=None), Desk(project, advisor, wording)

    def at_desk(act: Callable[..., Json]) -> Callable[..., Any]:
        @wraps(act)  # FastAPI then reads the request into that method's arguments.
        async def route(**given: Any) -> Response:
            change, path = given.get("change"), project.file.path
            if change and change.file != str(path):
                raise TextkilnError(f"The server now writes {path}. Load the page again.")
            with advisor.lock:
                if project.refresh() or change:
                    advisor.note_change()
                return JSONResponse(act(**given))

        return route

    for view in (desk.state, desk.labelled, desk.progress):
        app.get(f"/api/{view.__name__}")(at_desk(view))
    app.post("/api/answer")(at_desk(desk.answer))
    app.post("/api/class")(at_desk(desk.edit_class))
    app.post("/api/unskip")(at_desk(desk.unskip))

    @app.middleware("http")
    async def guard(request: Request, handle: Any) -> Response:
        response: Response
        if refusal := _refusal(request):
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
        return JSONResponse({"detail": wording.respell(str(error))}, status)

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
    if path in _PUBLIC or secrets.compare_digest(given.encode(), token.encode()):
        return None
    if path == "/":
        content = files(__package__).joinpath("locked.html").read_bytes()
        return Response(content, 403, media_type="text/html")
    detail = "The token is missing or out of date. Open the address that textkiln label printed."
    return JSONResponse({"detail": detail}, 403)


def _refusal(request: Request) -> str | None:
    headers = request.headers
    host = headers.get("host", "")
    # Another site can point its own name at this address, so the name is checked too.
    if not _LOOPBACK.fullmatch(host):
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
    wording: Wording,
) -> None:
    """Until Ctrl-C."""
    advisor, token = Advisor(project, model, device), secrets.token_hex(24)
    # uvicorn's own logging set-up would close every handler in the process.
    config = uvicorn.Config(
        make_app(project, advisor, token, wording), log_config=None, log_level="warning"
    )
    server = uvicorn.Server(config)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
    sys.setswitchinterval(0.001)  # A request must not queue behind the advisor's Python.
    gc.freeze()
    advisor.start(lambda: setattr(server, "should_exit", True))
    print(f"Label at {address} and press Ctrl-C here to stop.", flush=True)
    # Without a screen, a text browser would take over the terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if has_screen and sys.stdout.isatty():
            webbrowser.open(stack.enter_context(forwarding_file(address, project.folder)))
        server.run([listener])
    advisor.stop()
    if advisor.failure:
        raise advisor.failure
