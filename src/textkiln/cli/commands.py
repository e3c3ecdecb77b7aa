"""The commands. To add one, write its function and give it a row here."""

from functools import cache
from typing import NamedTuple

from cyclopts import App, Argument, Parameter

import textkiln


class Command(NamedTuple):
    name: str  # as it is typed; its last word names its function
    example: str  # of its arguments
    everyday: str = ""  # the flags that the short help describes
    module: str = ""  # if not named as the function is


COMMANDS = [
    Command("themes", "pool.csv --out classes.txt", "--out --text --json"),
    Command(
        "label",
        "pool.csv --classes classes.txt --out labels.csv",
        "--out --classes --from --labeller --next",
    ),
    Command("check", "tickets.csv", "--text --label --json"),
    Command("train", "tickets.csv --out model", "--out --text --label --preset --classes --other"),
    Command("evaluate", "model test.csv", "--text --label --against --json"),
    Command("predict", "model new.csv --out predicted.csv", "--out --text --threshold --explain"),
    Command("audit", "model test.csv --out report.html", "--out --fail-under --against --json"),
    Command(
        "distill",
        "model tickets.csv --unlabelled pool.csv --out small",
        "--out --unlabelled --escalate",
    ),
    Command("export", "model --int8 --out model-int8", "--out --int8 --one-graph --check"),
    Command("serve", "model --port 8000", "--host --port --token"),
    Command("monitor", "model traffic.csv --out traffic.html", "--out --text --json"),
    Command(
        "annotate", "books/ --unit paragraph --out tagged", "--out --format --engine --unit --text"
    ),
    Command(
        "federate simulate",
        "rows.csv --site-column site --compare --out model",
        "--out --site-column --compare --strategy",
    ),
    Command(
        "federate summarize", "tickets.csv --out north.summary", "--out --model --min-class-rows"
    ),
    Command("federate merge", "north.summary south.summary --out model", "--out --words"),
    Command(
        "federate init", "keys north south --address coordinator.example", "--address", "membership"
    ),
    Command("federate coordinate", "keys --out model", "--out --test --strategy --epsilon"),
    Command(
        "federate join",
        "north.invitation tickets.csv",
        "--out --require-secure-aggregation --max-epsilon",
    ),
    Command("federate invite", "keys west", module="membership"),
    Command("federate revoke", "keys south", module="membership"),
    Command("completion", "bash"),
]
_GROUPS = {"federate": "Train on data that sites cannot pool."}


def _app() -> App:
    root = App(
        name="textkiln",
        help="Train small, robust text classifiers from scarce, skewed or federated data.",
        version=textkiln.__version__,
        default_parameter=Parameter(negative=()),
        help_format="plaintext",
    )
    for command in COMMANDS:
        group, _, name = command.name.rpartition(" ")
        if group and group not in root:
            root.command(App(name=group, help=_GROUPS[group]))
        # By name, so that only the command that runs is imported.
        function = f"textkiln.cli.{command.module or name}:{name}"
        (root[group] if group else root).command(function, name=name)
    return root


app = _app()


def find(name: str) -> App:
    """A command, a group of them or, with no name, the whole app."""
    return app.parse_commands(name.split())[1][-1]


@cache
def arguments_of(name: str) -> list[Argument]:
    with app.app_stack(name.split()):  # The parents decide which flags have negatives.
        arguments = find(name).assemble_argument_collection(parse_docstring=True)
    return [argument for argument in arguments if not argument.children]
