"""A federation with no server: each site writes its answers to a file, and anyone merges them.

Only a stage that sends the sites nothing can go this way. A site cannot know which candidate will
be chosen, so its file has the answers for each.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from textkiln.errors import InputError, require
from textkiln.federated.backend import Backend, Form
from textkiln.federated.backends.summary_file import SummaryFile, read_headers
from textkiln.federated.messages import Answer, Failure, Message, Record
from textkiln.federated.plan import Plan
from textkiln.federated.site import Site
from textkiln.federated.weights import Weights

# A file's answer to a stage, for that one of a plan's candidates.
Reader = Callable[[SummaryFile, Any, int, str], Weights]


def all_answers(site: Callable[[Any], Site], plan: Plan) -> dict[str, Weights]:
    """By the candidate's number and the stage's name."""
    answers = {}
    for number in range(len(plan.candidates)):
        own = site(replace(plan, choice=number))
        for stage in (stage for stage in own.stages if stage.by_file):
            answers[f"{number}/{stage.name}"] = own.answer(Message(stage.name, {"round": number}))
    return answers


class Files(Backend):
    def __init__(self, paths: Sequence[Path], reader: Reader) -> None:
        self.headers, self._reader = read_headers(paths), reader
        self.names = list(self.headers)

    def meet(self, draft: Plan) -> dict[str, Record]:
        return {
            name: header.get("notes", {}) | {"labels": header["labels"]}
            for name, header in self.headers.items()
        }

    def ask(
        self, plan: Plan, requests: Mapping[str, Message], form: Form
    ) -> Iterator[Answer | Failure]:
        seen: dict[str, str] = {}
        for name, request in requests.items():
            if request.parts:
                yield Failure(name, "a file cannot answer that")
                continue
            file = SummaryFile.load(Path(name))
            first = seen.setdefault(file.digest(), name)
            require(
                first == name,
                f"{name} is the same summary as {first}, so it would count twice. "
                "Give each site's file once.",
            )
            number = request.fields.get("round", plan.choice or 0)
            try:
                yield Answer([name], self._reader(file, plan, number, request.kind))
            except (InputError, KeyError) as error:
                cause = str(error) if isinstance(error, InputError) else "its file lacks a part"
                yield Failure(name, f"{cause}; summarize again")
