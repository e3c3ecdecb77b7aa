"""The `textkiln` command."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TextIO, cast

from cyclopts import App, CycloptsError, Parameter

import textkiln
from textkiln._support.inputs import require_not_input, sparing
from textkiln._support.progress import printable, reporting
from textkiln.cli.annotate import annotate
from textkiln.cli.audit import audit
from textkiln.cli.check import check
from textkiln.cli.coordinate import coordinate
from textkiln.cli.distill import distill
from textkiln.cli.evaluate import evaluate
from textkiln.cli.export import export
from textkiln.cli.flags import Flags
from textkiln.cli.help import asked_help
from textkiln.cli.join import join
from textkiln.cli.label import label
from textkiln.cli.membership import init, invite, revoke
from textkiln.cli.merge import merge
from textkiln.cli.predict import predict
from textkiln.cli.serve import serve
from textkiln.cli.simulate import simulate
from textkiln.cli.summarize import summarize
from textkiln.cli.train import train
from textkiln.errors import TextkilnError

_MAY_BE_PATHS = ("model", "synonyms", "annotator", "tokenizer")


def _sparing_inputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Every path in the arguments but --out is an input, whichever command it is."""

    @wraps(command)
    def checked(*arguments: Any, **options: Any) -> Any:
        with sparing(_paths([arguments, options | {"out": None}])):
            if out := options.get("out"):
                require_not_input(out)
            return command(*arguments, **options)

    return checked


class _Escaping:
    """A stream that shows control characters spelt out."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text, lines=True))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _escaping_output(command: Callable[..., Any]) -> Callable[..., Any]:
    """Only predict prints data, which must reach a file or a pipe as it is."""

    @wraps(command)
    def escaped(*arguments: Any, **options: Any) -> Any:
        exact = command is predict and not sys.stdout.isatty()
        with redirect_stdout(sys.stdout if exact else cast(TextIO, _Escaping(sys.stdout))):
            return command(*arguments, **options)

    return escaped


def _paths(value: Any, name: str = "") -> Iterator[Path]:
    if isinstance(value, Path) or (isinstance(value, str) and name in _MAY_BE_PATHS):
        yield Path(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item, name)
    elif isinstance(value, dict) or is_dataclass(value):
        for key, item in (value if isinstance(value, dict) else vars(value)).items():
            yield from _paths(item, key)


app = App(
    name="textkiln",
    help="Train small, robust text classifiers from scarce, skewed or federated data.",
    version=textkiln.__version__,
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)
federate = App(name="federate", help="Train on data that sites cannot pool.")


def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Print a script that completes commands and flags.

    For bash, add this line to ~/.bashrc: source <(textkiln completion bash)

    Parameters
    ----------
    shell
        Your shell.
    """
    print(app.generate_completion(shell=shell))


_COMMANDS: list[tuple[App, list[Any]]] = [
    (app, [label, check, train, evaluate, predict, audit, distill, export, serve, annotate]),
    (federate, [simulate, summarize, merge, init, coordinate, join, invite, revoke]),
]
for group, commands in _COMMANDS:
    for command in commands:
        group.command(_sparing_inputs(_escaping_output(command)))
app.command(federate)
app.command(completion)
flags = Flags(app)


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        # Under torchrun one rank speaks for all; the others still show their warnings.
        with reporting(os.environ.get("RANK", "0") == "0"), flags.in_log():
            if page := asked_help(app, flags, arguments):
                print(page)
            status = 0 if page else app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; keep the final flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except CycloptsError as error:
        return _fail(" ".join(f"{error} See --help.".splitlines()))
    except (TextkilnError, OSError) as error:
        return _fail(flags.respell(str(error)))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _fail(message: str) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return 2


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Schedulers stop a job this way.
    if sys.argv[1:2] == ["predict"]:
        gc.set_threshold(100_000)  # Looking for cycles would be a third of a student's time.
    status = run(sys.argv[1:])
    gc.freeze()  # The process is about to end anyway.
    sys.exit(status)
