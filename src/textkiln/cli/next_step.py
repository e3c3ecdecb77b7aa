"""The likely next command, with which a result ends."""

import shlex
from pathlib import Path

from textkiln._support.progress import printable


def print_next(purpose: str, *words: object) -> None:
    """A word in capitals stands for a file or a name that only the user knows."""
    print(f"\nNext, {purpose}:\n  {printable(command_line(*words))}")


def command_line(*words: object) -> str:
    return shlex.join(["textkiln", *map(_typed, words)])


def print_evaluate(model: Path) -> None:
    print_next("score it on rows that it has not seen", "evaluate", model, "TEST.csv")


def _typed(word: object) -> str:
    if not isinstance(word, Path) or not str(word).startswith("-"):
        return str(word)
    return "DATA" if str(word) == "-" else f"./{word}"  # Standard input cannot be read again.
