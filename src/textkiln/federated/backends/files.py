"""A federation with no server: each site writes its answers to a file, and anyone merges them.

Only a stage that asks once, and sends the sites nothing, can go this way.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from textkiln.errors import require
from textkiln.federated.backend import Backend, Form
from textkiln.federated.backends.summary_file import SummaryFile, read_headers
from textkiln.federated.messages import Answer, Failure, Message, Record
from textkiln.federated.plan import Plan
from textkiln.federated.site import Site
from textkiln.federated.summary import SUMMARIZE, Summary


def write_answers(site: Site, settings: Record, notes: Record, out: Path) -> Summary:
    answers = {stage.name: site.answer(Message(stage.name)) for stage in site.stages}
    summary = Summary(site.plan.labels, **answers.pop(SUMMARIZE))
    SummaryFile(summary, settings, notes, answers).save(out)
    return summary


class Files(Backend):
    def __init__(self, paths: Sequence[Path]) -> None:
        self.headers = read_headers(paths)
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
            file = SummaryFile.load(Path(name))
            first = seen.setdefault(replace(file, settings={}).checksum(), name)
            require(
                first == name,
                f"{name} is the same summary as {first}, so it would count twice. "
                "Give each site's file once.",
            )
            if request.kind == SUMMARIZE:
                yield Answer([name], file.fitted(plan.labels, form.like))
            elif request.kind in file.others and not request.parts:
                yield Answer([name], file.others[request.kind])
            else:
                yield Failure(name, "its file lacks a part; summarize again")
