"""The `textkiln` command."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TextIO, cast

from cyclopts import CycloptsError

from textkiln._support.hub_models import model_place
from textkiln._support.inputs import require_not_input, sparing
from textkiln._support.progress import printable, reporting
from textkiln.cli.commands import app
from textkiln.cli.flags import respell, respelling_log
from textkiln.cli.help import asked_help
from textkiln.errors import TextkilnError

_MAY_BE_PATHS = ("model", "synonyms", "annotator", "tokenizer")
_MODELS = {"model", "against", "earlier"}  # where they are paths; an encoder's name is a string


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        # Under torchrun one rank speaks for all; the others still show their warnings.
        with reporting(os.environ.get("RANK", "0") == "0"), respelling_log():
            if page := asked_help(arguments):
                print(page)
            status = 0 if page else _call(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; keep the final flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except CycloptsError as error:
        return _fail(" ".join(f"{error} See --help.".splitlines()))
    except (TextkilnError, OSError) as error:
        return _fail(respell(str(error)))
    except KeyboardInterrupt:
        return 130


def _call(arguments: Sequence[str]) -> int | None:
    command, given, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    for key in _MODELS & given.arguments.keys():
        given.arguments[key] = _fetched(given.arguments[key])
    # A script, and data on its way to a file or a pipe, must arrive as they are.
    name = command.__name__
    exact = name == "completion" or (name == "predict" and not sys.stdout.isatty())
    # Every path in the arguments but --out is an input, whichever command it is.
    with (
        sparing(_paths(given.arguments | {"out": None})),
        redirect_stdout(sys.stdout if exact else cast(TextIO, _Escaping(sys.stdout))),
    ):
        if out := given.arguments.get("out"):
            require_not_input(out)
        return command(*given.args, **given.kwargs)


def _fetched(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_fetched, value))
    return model_place(value) if isinstance(value, Path) else value


def _paths(value: Any, name: str = "") -> Iterator[Path]:
    if isinstance(value, Path) or (isinstance(value, str) and name in _MAY_BE_PATHS):
        yield Path(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item, name)
    elif isinstance(value, dict) or is_dataclass(value):
        for key, item in (value if isinstance(value, dict) else vars(value)).items():
            yield from _paths(item, key)


class _Escaping:
    """A stream that shows control characters spelt out."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text, lines=True))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _fail(message: str) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return 2


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Schedulers stop a job this way.
    if sys.argv[1:2] in (["predict"], ["serve"]):
        # oneDNN would keep compiled code for 1,024 shapes of batch, which comes to 200 MB.
        for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache, "256")
    if sys.argv[1:2] == ["predict"]:
        gc.set_threshold(100_000)  # Looking for cycles would be a third of a student's time.
    status = run(sys.argv[1:])
    if "triton" in sys.modules:  # PyTorch's GPU builds bring it, and it lists what is not freed.
        gc.unfreeze()
    else:
        gc.freeze()  # The process is about to end anyway.
    sys.exit(status)
