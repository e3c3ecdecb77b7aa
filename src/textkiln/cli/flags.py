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
from functools import cached_property

from cyclopts import App, Argument

from textkiln._support.progress import log

KEYWORD = r"`(?P<keyword>[a-z]\w*)=(?P<value>[^`]*)`"
# Messages quote a user's text as `repr` does. It is matched too, so that it is passed over.
_QUOTED = r"""(?<!\w)(?P<quote>['"])(?:\\.|(?!(?P=quote))[^\\\n])*(?P=quote)(?!\w)"""


class Flags:
    """The flags of an app's commands, by their keywords."""

    def __init__(self, app: App) -> None:
        self._app = app

    def respell(self, text: str) -> str:
        return re.sub(f"{KEYWORD}|{_QUOTED}", self._typed, text)

    @contextmanager
    def in_log(self) -> Iterator[None]:
        def respelt(record: logging.LogRecord) -> bool:
            record.msg, record.args = self.respell(record.getMessage()), ()
            return True

        log.addFilter(respelt)
        try:
            yield
        finally:
            log.removeFilter(respelt)

    @cached_property
    def _by_keyword(self) -> dict[str, Argument]:
        return {a.field_info.name: a for a in self._arguments([]) if a.name.startswith("--")}

    def _arguments(self, words: list[str]) -> Iterator[Argument]:
        command = self._app.parse_commands(words)[1][-1]
        if command.default_command:
            with self._app.app_stack(words):  # The parents decide which flags have negatives.
                arguments = command.assemble_argument_collection()
            yield from arguments
        for word in command:
            if not word.startswith("-"):
                yield from self._arguments([*words, word])

    def _typed(self, found: re.Match[str]) -> str:
        if not found["keyword"] or not (flag := self._by_keyword.get(found["keyword"])):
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
