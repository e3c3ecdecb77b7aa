"""A running `textkiln serve`, and clients on plain sockets, which leave the cores to it."""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

CLIENTS = 32
_HEAD = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


class Reply(NamedTuple):
    status: int
    seconds: float
    body: bytes


@contextmanager
def server(model):
    """Gives the port."""
    command = [sys.executable, "-m", "textkiln", "serve", model, "--port", "0", "--device", "cpu"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(r":(\d+)/predict", said := Path(log.name).read_text())):
                assert process.poll() is None, said
                time.sleep(0.1)
            yield int(found[1])
        finally:
            process.terminate()


async def client(port, questions, replies):
    """Asks one question after another, and adds to the `replies`."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        for question in questions:
            body, started = json.dumps(question).encode(), time.perf_counter()
            writer.write(f"{_HEAD}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            replies.append(Reply(int(head.split()[1]), time.perf_counter() - started, body))


async def many_clients(port, texts, replies):
    questions = ({"text": text} for text in texts)
    clients = (client(port, questions, replies) for _ in range(CLIENTS))
    await asyncio.wait_for(asyncio.gather(*clients), 600)


def asked_by_many(port, texts):
    asyncio.run(many_clients(port, texts, replies := []))
    return replies
