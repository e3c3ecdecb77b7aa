"""Whatever a release offered is still offered: in Python, as commands, and over HTTP.

Each is described as facts about named things, which write_fixtures.py stores for a release.
"""

import dataclasses
import inspect
import json
import os
import re
import typing
from importlib import import_module
from pathlib import Path

import griffe
import httpx
import pytest
from support.processes import start
from support.tiny import FIXTURES

import textkiln
from textkiln.cli.app import app
from textkiln.cli.guide import is_switch

MODULES = [
    "",
    ".federated",
    ".audit",
    ".report",
    ".integrations.lightning",
    ".integrations.trainer",
]
# Facts that were given up on purpose, such as "textkiln train: --epsilon = 0.3".
GIVEN_UP = {
    "textkiln.AWP: epsilon = 0.0001",
    "textkiln.FGM: epsilon = 0.3",
    "textkiln.FreeLB: epsilon = 0.3",
    "textkiln.PGD: epsilon = 0.3",
    "textkiln federate coordinate: --secure-aggregation = false",
    "textkiln federate join: --min-class-rows = 1",
    "textkiln federate simulate: --secure-aggregation = false",
}
REQUIRES = "requires "


def shown(value):
    """A default's value, however it is spelt and wherever it is defined."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return json.dumps(value, default=lambda other: getattr(other, "__name__", None) or str(other))


def python_interface():
    package = griffe.load("textkiln", search_paths=[Path(textkiln.__file__).parents[1]])
    found = {}

    def members(cls):
        """Unlike dir(), griffe sees what __init__ sets, and leaves out other libraries' members."""
        source = package.modules_collection[f"{cls.__module__}.{cls.__qualname__}"]
        return [name for name in source.all_members if not re.match("_[^_]|__(post_)?init", name)]

    def describe(name, thing):
        found[name] = list(parameters(thing))
        if not inspect.isclass(thing):
            describe_results(f"{name}()", inspect.signature(thing).return_annotation)
            return
        foreign = [base for base in thing.__mro__[:-1] if not is_ours(base)]
        # The bases of those are their libraries' business.
        nearest = [b for b in foreign if not any(b in other.__mro__[1:] for other in foreign)]
        found[name] += [f"is a {b.__name__}" for b in nearest if b.__name__ != "ABC"]
        for member in members(thing):
            value = getattr(thing, member, None)
            if inspect.isroutine(value) and not member.startswith("__"):
                found[f"{name}.{member}"] = list(parameters(value))
            else:
                found[name].append(f"has {member}")

    def describe_results(name, annotation):
        """Users read the fields of results, though they cannot import their classes."""
        for part in typing.get_args(annotation):
            describe_results(name, part)
        if inspect.isclass(annotation) and is_ours(annotation):
            found[name] = [f"has {member}" for member in members(annotation)]
            for field, hint in typing.get_type_hints(annotation).items():
                describe_results(f"{name}.{field}", hint)

    for module in (import_module(f"textkiln{suffix}") for suffix in MODULES):
        for name in module.__all__:
            describe(f"{module.__name__}.{name}", getattr(module, name))
    fitted = textkiln.TextClassifier.load(FIXTURES / "v1" / "model")
    found["textkiln.TextClassifier, fitted"] = [f"has {n}" for n in dir(fitted) if is_learnt(n)]
    return found


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "textkiln"


def is_learnt(name):
    return name.endswith("_") and not name.startswith("_")


def parameters(function):
    if inspect.isclass(function) and not inspect.isfunction(function.__init__):
        return
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    if given and str(given[-1]).startswith("**settings"):
        # It stands for the fields of the dataclass that the function passes it to.
        used = map(function.__globals__.get, function.__code__.co_names)
        fields = inspect.signature(next(filter(dataclasses.is_dataclass, used))).parameters
        named = {p.name for p in given}
        given[-1:] = [
            p.replace(kind=p.KEYWORD_ONLY) for p in fields.values() if p.name not in named
        ]
    for place, p in enumerate(given):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"takes any {p.kind.description}"
            continue
        if p.kind != p.POSITIONAL_ONLY:
            yield f"takes {p.name}"
        if p.kind != p.KEYWORD_ONLY:
            yield f"takes {p.name} at {place}"
        yield REQUIRES + p.name if p.default is p.empty else f"{p.name} = {shown(p.default)}"


def commands(command=app, name="textkiln"):
    found = {name: []}
    for word in command:
        if word.startswith("-"):
            found[name].append(f"takes {word}")
        else:
            found |= commands(command[word], f"{name} {word}")
    with app.app_stack(name.split()[1:]):  # The parents decide which flags have negatives.
        arguments = command.assemble_argument_collection() if command.default_command else ()
    for argument in arguments:
        if argument.children:
            continue
        field, flags = argument.field_info, [n for n in argument.names if n.startswith("-")]
        own = flags[0] if flags else f"argument {argument.index}"
        facts = [f"takes {flag}" for flag in flags]
        facts += [f"takes argument {argument.index}"] * (argument.index is not None)
        facts += [f"{own} repeats"] * (field.kind is field.VAR_POSITIONAL)
        facts += [f"{own} is a switch" if is_switch(argument) else f"{own} has a value"]
        facts += [f"{own} can be {choice}" for choice in argument.get_choices() or ()]
        facts += [f"{own} reads {variable}" for variable in argument.parameter.env_var or ()]
        if argument.required:
            facts.append(REQUIRES + own)
        elif field.default is not field.empty:
            facts.append(f"{own} = {shown(field.default)}")
        found[name] += facts
    return found


def routes():
    model = FIXTURES / "v1" / "exported"
    server = start("-m", "textkiln", "serve", model, "--port", 0, env=os.environ)
    try:
        address = next(filter(None, (re.search(r"http://[\d.:]+", s) for s in server.stderr)))[0]
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            api = client.get("/openapi.json").raise_for_status().json()
            # The server builds its answers by hand, so they may differ from their schema.
            answers = {
                "GET /health": client.get("/health"),
                "POST /predict": client.post("/predict", json={"text": "where is my parcel"}),
                "POST /predict, refused": client.post("/predict", json={}),
            }
    finally:
        server.terminate()
        server.communicate()

    def fields(schema, path):
        if "$ref" in schema:
            schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        for key in ("type", "default", "minimum", "maximum", "maxItems"):
            if key in schema:
                yield f"{path} has {key} {shown(schema[key])}"
        for option in schema.get("anyOf", ()):
            yield from fields(option, path)
        if "items" in schema:
            yield from fields(schema["items"], f"{path}[]")
        for name, part in schema.get("properties", {}).items():
            yield from fields(part, f"{path}.{name}")
        for name in schema.get("required", ()):
            yield f"{REQUIRES if path.startswith('request') else 'gives '}{path}.{name}"

    found = {}
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            facts = [REQUIRES + p["name"] for p in route.get("parameters", ()) if p["required"]]
            bodies = {"request": route.get("requestBody"), "response": route["responses"]["200"]}
            for side, body in bodies.items():
                facts += fields(body["content"]["application/json"]["schema"], side) if body else ()
            found[f"{method.upper()} {path}"] = facts
    for name, answer in answers.items():
        found.setdefault(name, []).extend([f"answers {answer.status_code}", *sent(answer.json())])
    return found


def sent(value, path="response"):
    if isinstance(value, dict):
        for name, part in value.items():
            yield from sent(part, f"{path}.{name}")
    elif isinstance(value, list):
        yield from sent(value[0], f"{path}[]")
    else:
        yield f"sends {path} as {type(value).__name__}"


INTERFACES = {"python": python_interface, "commands": commands, "routes": routes}


def breaks(released, today):
    for name, facts in released.items():
        if name not in today:
            yield f"{name} is gone"
            continue
        yield from (f"{name}: {f}" for f in facts if f not in today[name] and not is_demand(f))
        yield from (f"{name} now {f}" for f in today[name] if f not in facts and is_demand(f))


def is_demand(fact):
    return fact.startswith(REQUIRES)


@pytest.mark.parametrize("kind", INTERFACES)
def test_nothing_that_a_release_offered_is_lost(kind):
    today, snapshots = INTERFACES[kind](), sorted(FIXTURES.glob("*/interface.json"))
    assert snapshots
    for snapshot in snapshots:
        lost = set(breaks(json.loads(snapshot.read_text())[kind], today)) - GIVEN_UP
        assert not lost, "\n".join([f"Lost since {snapshot.parent.name}:", *sorted(lost)])
