"""What the last release's manual shows, in Python and as commands, is still offered.

Both are described as facts about named things. On a release's code, running this file stores them:
python tests/test_public_interface.py. tests/serving checks the routes.
"""

import dataclasses
import inspect
import json
import re
import typing
from importlib import import_module
from pathlib import Path

import pytest

from textkiln.cli.commands import app

RELEASED = Path(__file__).parent / "fixtures" / "interface.json"
MODULES = [
    "",
    ".federated",
    ".audit",
    ".report",
    ".integrations.lightning",
    ".integrations.trainer",
]
# Facts that were given up on purpose, each with an upgrade step in CHANGELOG.md.
GIVEN_UP = {
    "textkiln.AWP: epsilon = 0.0001",
    "textkiln.FGM: epsilon = 0.3",
    "textkiln.FreeLB: epsilon = 0.3",
    "textkiln.PGD: epsilon = 0.3",
    'textkiln.TextClassifier: adversary = "fgm"',
    'textkiln train: --adversary = "fgm"',
    "textkiln federate coordinate: --secure-aggregation = false",
    "textkiln federate join: --min-class-rows = 1",
    "textkiln federate simulate: --secure-aggregation = false",
}


def shown(value):
    """A default's value, however it is spelt and wherever it is defined."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, default=lambda other: getattr(other, "__name__", None) or str(other))


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "textkiln"


def python_facts():
    for module in (import_module(f"textkiln{suffix}") for suffix in MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from call_facts(path, thing)
            if inspect.isclass(thing):
                yield from member_facts(path, thing)
            else:
                yield from result_facts(f"{path}()", inspect.signature(thing).return_annotation)


def call_facts(path, function):
    yield f"{path}: exists"
    if inspect.isclass(function) and not inspect.isfunction(function.__init__):
        return
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(given):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{path}: takes any {p.kind.description}"
            continue
        yield f"{path}: takes {p.name}"
        if p.kind != p.KEYWORD_ONLY:
            yield f"{path}: takes {p.name} at {place}"
        if p.default is p.empty:
            yield f"{path}: requires {p.name}"
        else:
            yield f"{path}: {p.name} = {shown(p.default)}"


def member_facts(path, cls):
    """The reference shows members that have a docstring, and those under "Attributes"."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        member = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if name[0] != "_" and inspect.isfunction(member) and is_ours(member) and member.__doc__:
            if inspect.isroutine(getattr(cls, name)):
                yield from call_facts(f"{path}.{name}", getattr(cls, name))
            else:
                yield f"{path}: has {name}"
    parts = [part for base in cls.__mro__ if is_ours(base) for part in vars(base).values()]
    used = {name for part in parts if inspect.isfunction(part) for name in part.__code__.co_names}
    listed = inspect.getdoc(cls).partition("Attributes:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^    (\w+):", listed, re.MULTILINE):
        if name in {*used, *dir(cls), *inspect.get_annotations(cls)}:
            yield f"{path}: has {name}"


def result_facts(path, annotation):
    """Users read the fields of results, though they do not import their classes."""
    for part in typing.get_args(annotation):
        yield from result_facts(path, part)
    if dataclasses.is_dataclass(annotation) and is_ours(annotation):
        yield from member_facts(path, annotation)
        for name, hint in typing.get_type_hints(annotation).items():
            if name[0] != "_":
                yield f"{path}: has {name}"
                yield from result_facts(f"{path}.{name}", hint)


def command_facts(command=app, words=()):
    path = " ".join(["textkiln", *words])
    yield f"{path}: exists"
    for word in (word for word in command if not word.startswith("-")):
        yield from command_facts(command[word], (*words, word))
    with app.app_stack(list(words)):  # The parents decide which flags have negatives.
        arguments = command.assemble_argument_collection() if command.default_command else ()
    for argument in (argument for argument in arguments if not argument.children):
        field, flags = argument.field_info, [n for n in argument.names if n.startswith("-")]
        own = flags[0] if flags else f"argument {argument.index}"
        switch = argument.is_flag() or argument.hint == bool | None
        facts = [f"takes {flag}" + " X" * (not switch) for flag in flags or [own]]
        facts += [f"{own} repeats"] * (field.kind is field.VAR_POSITIONAL)
        facts += [f"{own} can be {choice}" for choice in argument.get_choices() or ()]
        facts += [f"{own} reads {variable}" for variable in argument.parameter.env_var or ()]
        if argument.required:
            facts.append(f"requires {own}")
        elif field.default is not field.empty:
            facts.append(f"{own} = {shown(field.default)}")
        yield from (f"{path}: {fact}" for fact in facts)


INTERFACES = {"python": python_facts, "commands": command_facts}


@pytest.mark.parametrize("kind", INTERFACES)
def test_what_the_last_release_showed_still_works(kind):
    released, today = set(json.loads(RELEASED.read_text())[kind]), set(INTERFACES[kind]())
    lost = {fact for fact in released - today - GIVEN_UP if ": requires " not in fact}
    assert not lost, "\n".join(["Lost:", *sorted(lost)])
    demands = {fact for fact in today - released if ": requires " in fact}
    assert not {fact for fact in demands if f"{fact.partition(':')[0]}: exists" in released}


if __name__ == "__main__":
    facts = {kind: sorted(set(describe())) for kind, describe in INTERFACES.items()}
    RELEASED.write_text(json.dumps(facts, indent=0) + "\n")
