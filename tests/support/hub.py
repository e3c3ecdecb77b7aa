"""A Hugging Face Hub on loopback, which serves one folder to the real client."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants

NAME = "makers/encoder"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(f"{path} {self.headers['User-Agent']}")
        files = {
            file.relative_to(hub.folder).as_posix(): file
            for file in hub.folder.rglob("*")
            if file.is_file()
        }
        if "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
            return self.answer(200, json.dumps(listed).encode())
        revision, _, name = path.partition("/resolve/")[2].partition("/")
        headers = {"X-Repo-Commit": hub.main if revision == "main" else revision}
        if name in hub.failing:
            return self.answer(hub.failing[name])
        if name not in files:
            why = headers | {"X-Error-Code": "EntryNotFound"}
            return self.answer(404, headers={} if hub.is_mirror else why)
        content = files[name].read_bytes()
        self.answer(200, content, headers | {"ETag": hashlib.sha256(content).hexdigest()})

    do_HEAD = do_GET

    def answer(self, status, content=b"", headers=()):
        self.send_response(status)
        for header in (dict(headers) | {"Content-Length": len(content)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """`failing` has a status for each file that fails. A mirror does not say why it gives a 404."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.folder, hub.requests, hub.failing, hub.is_mirror = folder, [], {}, False
        hub.main, hub.url = "a" * 40, f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


@contextmanager
def standing_in(folder, cache, monkeypatch):
    """For this process's client."""
    with serving(folder) as server:
        # The client read HF_ENDPOINT and its kin when it was imported.
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        settings |= {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": False}
        for setting in settings.items():
            monkeypatch.setattr(constants, *setting)
        server.waits = []
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", server.waits.append)
        yield server
