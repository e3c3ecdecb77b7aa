"""Keywords respelt as flags.

Messages and docstrings outside this package name a Python keyword, in backticks:

    `max_length=`          --max-length
    `strategy="fedavg"`    --strategy fedavg
    `resume=True`          --resume
    `repair=False`         --no-repair
"""

import logging
import re
import shlex
from ast import literal_eval
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from cyclopts import Argument

from textkiln._support.progress import log
from textkiln.cli.commands import COMMANDS, arguments_of

KEYWORD = r"`(?P<keyword>[a-z]\w*)=(?P<value>[^`]*)`"
# Messages quote a user's text as `repr` does. It is matched too, so that it is passed over.
_QUOTED = r"""(?<!\w)(?P<quote>['"])(?:\\.|(?!(?P=quote))[^\\\n])*(?P=quote)(?!\w)"""


def respell(text: str) -> str:
    return re.sub(f"{KEYWORD}|{_QUOTED}", _as_typed, text)


@contextmanager
def respelling_log() -> Iterator[None]:
    def respelt(record: logging.LogRecord) -> bool:
        record.msg, record.args = respell(record.getMessage()), ()
        return True

    log.addFilter(respelt)
    try:
        yield
    finally:
        log.removeFilter(respelt)


@cache
def _flags() -> dict[str, Argument]:
    arguments = (argument for command in COMMANDS for argument in arguments_of(command.name))
    return {a.field_info.name: a for a in arguments if a.name.startswith("--")}


def _as_typed(found: re.Match[str]) -> str:
    if not found["keyword"] or not (flag := _flags().get(found["keyword"])):
        return found[0]
    value = found["value"]
    if value == "False":
        return next(iter(flag.negatives), found[0])
    if value in ("", "True"):
        return flag.name
    if value[0] in "'\"":
        with suppress(SyntaxError, ValueError):
            value = shlex.quote(str(literal_eval(value)))
    return f"{flag.name} {value}"
