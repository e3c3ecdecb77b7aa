"""Help that fits a screen: an example and the everyday flags, and then the others by name."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import takewhile
from textwrap import TextWrapper

from cyclopts import App

from textkiln.cli.flags import Flags
from textkiln.cli.guide import ARGUMENTS, EVERYDAY, Guide, guide, subcommands, summary

_SHORT, _ALL = {"--help", "-h"}, "--help-all"
_WIDEST, _NAME_ROOM = 100, 22


def asked_help(app: App, flags: Flags, arguments: Sequence[str]) -> str | None:
    """The page that these arguments ask for, if they ask for one."""
    given = list(takewhile("--".__ne__, arguments))
    plain = [word for word in given if word not in (*_SHORT, _ALL)]
    words, apps, rest = app.parse_commands(plain)
    if any(word.startswith("-") for word in words):  # --version
        return None
    if not apps[-1].default_command:
        return None if rest else "\n".join(_listing(app, words, apps[-1]))
    return None if plain == given else "\n".join(_page(guide(app, flags, words), _ALL in given))


def _listing(app: App, words: Sequence[str], parent: App) -> Iterator[str]:
    start = " ".join(["textkiln", *words])
    yield f"Usage: {start} COMMAND\n\n{_wrapped(summary(parent))}\n"
    for own, command in subcommands(app, words):
        yield _wrapped(summary(command), f"  {own[-1]:<12}")
    yield f"\n{start} COMMAND --help shows a command's example and flags."
    if not words:
        yield "textkiln --version shows the version."


def _page(found: Guide, whole: bool) -> Iterator[str]:
    paragraphs = found.description.split("\n\n")[: None if whole else 1]
    yield f"Usage: {found.usage}"
    yield "\n\n".join(map(_wrapped, paragraphs))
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
