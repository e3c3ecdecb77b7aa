"""Help that fits a screen: an example and the everyday flags, and then the others by name."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import takewhile
from textwrap import TextWrapper

from textkiln.cli.commands import COMMANDS, Command, app, find
from textkiln.cli.guide import ARGUMENTS, EVERYDAY, description, guide

_SHORT, _ALL = {"--help", "-h"}, "--help-all"
_WIDEST, _NAME_ROOM = 100, 22


def asked_help(arguments: Sequence[str]) -> str | None:
    """The page that these arguments ask for, if they ask for one."""
    given = list(takewhile("--".__ne__, arguments))
    plain = [word for word in given if word not in (*_SHORT, _ALL)]
    words, _, rest = app.parse_commands(plain)
    if command := next((c for c in COMMANDS if c.name == " ".join(words)), None):
        return None if plain == given else "\n".join(_page(command, _ALL in given))
    if rest or any(word.startswith("-") for word in words):  # --version
        return None
    return "\n".join(_listing(" ".join(words)))


def _listing(group: str) -> Iterator[str]:
    start = f"textkiln {group}".strip()
    yield f"Usage: {start} COMMAND\n\n{_wrapped(description(group)[0])}\n"
    for word in find(group):
        if not word.startswith("-"):
            yield _wrapped(description(f"{group} {word}")[0], f"  {word:<12}")
    yield f"\n{start} COMMAND --help shows a command's example and flags."
    if not group:
        yield "textkiln --version shows the version."


def _page(command: Command, whole: bool) -> Iterator[str]:
    found = guide(command)
    yield f"Usage: {found.usage}"
    yield "\n\n".join(map(_wrapped, description(command.name)[: None if whole else 1]))
    yield f"\nExample:\n  {found.example}\n"
    brief = {}
    for title, entries in found.groups.items():
        if not whole and title not in (ARGUMENTS, EVERYDAY):
            brief[title] = " ".join(entry.name for entry in entries)
            continue
        if whole and title != ARGUMENTS:
            yield f"\n{title}:"
        for entry in entries:
            if len(name := f"  {entry}  ") > _NAME_ROOM:
                yield name.rstrip()
                name = ""
            yield _wrapped(entry.meaning, name.ljust(_NAME_ROOM))
    if brief:
        yield f"\nMore flags, which {_ALL} describes:"
    for title, names in brief.items():
        yield _wrapped(names, f"  {title}:".ljust(_NAME_ROOM))


def _wrapped(text: str, start: str = "") -> str:
    width = min(max(shutil.get_terminal_size().columns, 60), _WIDEST)
    indents = (start, " " * len(start))
    return TextWrapper(width, *indents, break_on_hyphens=False, break_long_words=False).fill(text)
