"""The text classifier by files: `federate summarize` and `federate merge`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from textkiln._support.devices import choose_device
from textkiln._support.folders import check_destination
from textkiln._support.phrases import some
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.encoders.pairs import ways_to_read
from textkiln.errors import require
from textkiln.federated.backends.files import Files, all_answers
from textkiln.federated.backends.summary_file import SummaryFile
from textkiln.federated.messages import Message, Record
from textkiln.federated.options import Training
from textkiln.federated.plan import Setup
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.run import federate
from textkiln.federated.tasks.text.candidates import Candidate
from textkiln.federated.tasks.text.classifier import with_own_words
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.file_plan import answer_in, plan_of
from textkiln.federated.tasks.text.learner import TextLearner
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Table, rows_to_share
from textkiln.federated.tasks.text.site import TextSite
from textkiln.model.folder import save_model
from textkiln.model.model import Model


def write_summary(
    data: Labelled, out: Path, draft: TextPlan, policy: Policy, device: str = "auto"
) -> Record:
    """``textkiln federate summarize``. Returns the file's notes."""
    table, encoders = Table(data, "The table"), Encoders(device, data.texts)

    def site(plan: TextPlan) -> TextSite:
        place = choose_device(device)
        return TextSite(plan, table, encoders, draft.model, device=place, policy=policy)

    plan = draft.with_training(Training(), sites=1)
    sizes = _sizes(labels := site(plan).labels)
    plan = plan.among(table.language == "en", ways_to_read(data.texts))
    plan = replace(plan, labels=list(sizes)).measured(encoders)
    settings = {"candidates": plan.candidates, "max_length": encoders[plan.spec].tokens.max_length}
    settings |= {"windows": plan.windows, "multi_label": plan.multi_label}
    notes: Record = {"language": table.language, "label_separator": data.separator}
    notes |= {"text_column": data.text_column} if isinstance(data.text_column, list) else {}
    notes |= {"spread": plan.spec.reach.spread, "sizes": sizes, "total": len(labels)}
    SummaryFile(plan.labels, all_answers(site, plan), settings, notes).save(out)
    return notes


def merge_summaries(
    paths: Sequence[Path],
    out: Path,
    draft: TextPlan,
    balance: float,
    classes: Mapping[str, str],
    own_texts: Sequence[str] = (),
    own: Labelled | None = None,
) -> Model:
    """``textkiln federate merge``. The draft's `model` is the encoder, if not as sites name it.

    `own` are the rows that one of the files was made from.
    """
    check_destination(out)
    files, encoders = Files(paths, answer_in), Encoders("cpu")
    learner = TextLearner(encoders, balance=balance, classes=classes)
    own_texts = own.texts if own else own_texts
    old = [name for name, header in files.headers.items() if header["format_version"] == 1]
    require(
        not (old and own_texts),
        f"`words=` cannot be used with {some(old)}, of version 1. Summarize again first.",
    )
    plan = plan_of(files.headers, draft)
    if draft.model and plan.candidates:
        digest = encoders[plan.spec_of(Candidate(draft.model))].digest
        sources = {own.source for own in plan.encoders if own.digest == digest}
        kept = [own for own in plan.encoders if own.source in sources or not sources]
        plan = plan.with_candidates(replace(own, source=draft.model) for own in kept)
    for candidate in plan.encoders:
        require(
            encoders[plan.spec_of(candidate)].digest == candidate.digest,
            f"{candidate.source} is not the encoder that {paths[0]} was made with. "
            "Name that with `model=`.",
        )
    with federate(learner, plan, files) as setup:
        model = learner.model(setup)
        model = replace(model, recipe=replace(model.recipe, preset="fast", balance=balance))
        if own:
            _say_what_it_gained(own, setup, model, encoders, files.headers)
        if own_texts:
            model = with_own_words(model, own_texts, main_language(own_texts))
        save_model(model, out)
    return model


def _say_what_it_gained(
    own: Labelled, setup: Setup, model: Model, encoders: Encoders, headers: dict[str, Record]
) -> None:
    """Rows that the model has not learnt must not be left out of it."""
    require(setup.plan.leaves_rows_out, "`own=` needs summaries of this release. Use `words=`.")
    told = [header["notes"].get("sizes") for header in headers.values()]
    fitting = [s for s in told if s and _sizes(_shared(own.labels, min(s.values()))) == s]
    require(fitting, "None of the summaries was made from the table in `own=`.")
    policy, place = Policy(min_class_rows=min(fitting[0].values())), choose_device("cpu")
    name = setup.plan.encoder.source
    site = TextSite(setup.plan, Table(own), encoders, name, device=place, policy=policy)
    site.left_out(model, Message("evaluate", setup.facts, setup.parts))


def _shared(labels: Sequence[Any], smallest: int) -> list[Any]:
    return [labels[row] for row in rows_to_share(labels, smallest)]


def _sizes(labels: Sequence[Any]) -> dict[str, int]:
    return dict(sorted(Counter(name for own in labels for name in listed(own)).items()))
