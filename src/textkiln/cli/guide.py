"""What each command takes, read from its signature, for --help and for the manual's reference."""

import inspect
from dataclasses import dataclass

from cyclopts import Argument

from textkiln.cli.commands import Command, arguments_of, find
from textkiln.cli.flags import respell

ARGUMENTS, EVERYDAY, OTHER = "Arguments", "Everyday flags", "Other"
_VALUES = {"Path": "PATH", "int": "N", "float": "X"}


@dataclass(frozen=True)
class Entry:
    name: str  # as it is typed, such as --no-repair
    value: str  # what stands for its value; empty for a switch
    meaning: str  # with any choices and default
    needed: bool

    def __str__(self) -> str:
        return f"{self.name} {self.value}".strip()


@dataclass(frozen=True)
class Guide:
    usage: str
    example: str
    groups: dict[str, list[Entry]]  # the arguments and the everyday flags come first


def description(name: str) -> list[str]:
    """A sentence, and perhaps further paragraphs."""
    text = inspect.cleandoc(find(name).help).partition("\nParameters\n")[0]
    return [_prose(paragraph) for paragraph in text.strip().split("\n\n")]


def guide(command: Command) -> Guide:
    start, everyday = f"textkiln {command.name}", command.everyday.split()
    groups: dict[str, list[Entry]] = {ARGUMENTS: [], EVERYDAY: [], OTHER: []}
    for argument in arguments_of(command.name):
        entry, group = _entry(argument), argument.parameter.group[0].name  # type: ignore[index]
        group = EVERYDAY if entry.name in everyday else group.replace("Parameters", OTHER)
        groups.setdefault(group, []).append(entry)
    groups[EVERYDAY].sort(key=lambda entry: everyday.index(entry.name))
    groups[OTHER] = groups.pop(OTHER)
    parts = [str(e) if e.needed else f"[{e}]" for e in groups[ARGUMENTS]]
    parts += [str(entry) for entry in groups[EVERYDAY] if entry.needed]
    groups = {title: entries for title, entries in groups.items() if entries}
    usage = " ".join([start, *parts, *["[FLAGS]"] * (len(groups) > 1)])
    return Guide(usage, f"{start} {command.example}", groups)


def _prose(text: str) -> str:
    return respell(" ".join(text.split()))


def _entry(argument: Argument) -> Entry:
    field, name = argument.field_info, argument.name
    meaning, value = _prose(argument.parameter.help or ""), ""
    repeats = field.kind is field.VAR_POSITIONAL
    if choices := argument.get_choices():
        meaning += f" One of {', '.join(choices)}."
    # cyclopts parses one that may be left undecided as a switch, but does not call it one.
    if argument.is_flag() or argument.hint == bool | None:
        name = argument.names[-1] if field.default else name
    elif argument.index is None:
        kinds = (shown for kind, shown in _VALUES.items() if kind in str(argument.hint))
        value = next(kinds, "NAME")
    if value and isinstance(field.default, str | int | float):
        meaning += f" Default: {field.default}"
    if variables := argument.parameter.env_var:
        meaning += f" Also read from {', '.join(variables)}."
    return Entry(name + "..." * repeats, value, meaning.strip(), argument.required or repeats)
