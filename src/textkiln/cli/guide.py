"""What each command takes, read from its signature, for --help and for the manual's reference."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cyclopts import App

from textkiln.cli.flags import Flags

# For each command, an example's arguments and the flags of everyday use.
_FIRST = {
    "train": ("tickets.csv --out model", "--out --text --label --preset --classes"),
    "evaluate": ("model test.csv", "--text --label --json"),
    "predict": ("model new.csv --out predicted.csv", "--out --text --threshold --explain"),
    "label": ("pool.csv --classes classes.txt --out labels.csv", "--out --classes --next"),
    "check": ("tickets.csv", "--text --label --json"),
    "audit": ("model test.csv --out report.html", "--out --fail-under --against --json"),
    "distill": (
        "model tickets.csv --unlabelled pool.csv --out small",
        "--out --unlabelled --escalate",
    ),
    "export": ("model --int8 --out model-int8", "--out --int8 --check"),
    "serve": ("model --port 8000", "--host --port --token"),
    "annotate": ("books/ --unit paragraph --out tagged", "--out --format --engine --unit --text"),
    "completion": ("bash", ""),
    "federate simulate": (
        "rows.csv --site-column site --compare --out model",
        "--out --site-column --compare --strategy",
    ),
    "federate summarize": ("tickets.csv --out north.summary", "--out --model --min-class-rows"),
    "federate merge": ("north.summary south.summary --out model", "--out --words"),
    "federate init": ("keys north south --address coordinator.example", "--address"),
    "federate coordinate": ("keys --out model", "--out --test --strategy --epsilon"),
    "federate join": (
        "north.invitation tickets.csv",
        "--out --require-secure-aggregation --max-epsilon",
    ),
    "federate invite": ("keys west", ""),
    "federate revoke": ("keys south", ""),
}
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
    name: str
    description: str  # a sentence, and perhaps further paragraphs
    usage: str
    example: str
    groups: dict[str, list[Entry]]  # the arguments and the everyday flags come first


def subcommands(app: App, words: Sequence[str] = ()) -> Iterator[tuple[list[str], App]]:
    """Those directly under these words."""
    for word in (parent := _find(app, words)):
        if not word.startswith("-"):
            yield [*words, word], parent[word]


def summary(command: App) -> str:
    return _description(command).partition("\n\n")[0]


def guide(app: App, flags: Flags, words: Sequence[str]) -> Guide:
    name, command = " ".join(words), _find(app, words)
    example, everyday = _FIRST[name][0], _FIRST[name][1].split()
    with app.app_stack(list(words)):  # The parents decide which flags have negatives.
        arguments = command.assemble_argument_collection(parse_docstring=True)
    groups: dict[str, list[Entry]] = {ARGUMENTS: [], EVERYDAY: [], OTHER: []}
    for argument in (argument for argument in arguments if not argument.children):
        entry, group = _entry(argument, flags), argument.parameter.group[0].name  # type: ignore[index]
        group = EVERYDAY if entry.name in everyday else group.replace("Parameters", OTHER)
        groups.setdefault(group, []).append(entry)
    groups[EVERYDAY].sort(key=lambda entry: everyday.index(entry.name))
    groups[OTHER] = groups.pop(OTHER)
    parts = [str(e) if e.needed else f"[{e}]" for e in groups[ARGUMENTS]]
    parts += [str(entry) for entry in groups[EVERYDAY] if entry.needed]
    groups = {title: entries for title, entries in groups.items() if entries}
    usage = " ".join(["textkiln", name, *parts, *["[FLAGS]"] * (len(groups) > 1)])
    description = flags.respell(_description(command))
    return Guide(name, description, usage, f"textkiln {name} {example}", groups)


def _find(app: App, words: Sequence[str]) -> App:
    return _find(app[words[0]], words[1:]) if words else app


def _description(command: App) -> str:
    text = inspect.cleandoc(command.help).partition("\nParameters\n")[0]
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n"))


def is_switch(argument: Any) -> bool:
    """cyclopts parses one that may be left undecided as a switch, but does not call it one."""
    return argument.is_flag() or argument.hint == bool | None


def _entry(argument: Any, flags: Flags) -> Entry:
    field, name = argument.field_info, argument.name
    meaning, value = flags.respell(" ".join((argument.parameter.help or "").split())), ""
    repeats = field.kind is field.VAR_POSITIONAL
    if choices := argument.get_choices():
        meaning += f" One of {', '.join(choices)}."
    if is_switch(argument):
        name = argument.names[-1] if field.default else name
    elif argument.index is None:
        kinds = (shown for kind, shown in _VALUES.items() if kind in str(argument.hint))
        value = next(kinds, "NAME")
    if value and isinstance(field.default, str | int | float):
        meaning += f" Default: {field.default}"
    if variables := argument.parameter.env_var:
        meaning += f" Also read from {', '.join(variables)}."
    return Entry(name + "..." * repeats, value, meaning.strip(), argument.required or repeats)
