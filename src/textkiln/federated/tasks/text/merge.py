"""A federation by files: each site writes a summary, and anyone merges them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from textkiln._support.folders import check_destination
from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.errors import InputError, require
from textkiln.federated.plan import Setup
from textkiln.federated.settings import require_site_limit
from textkiln.federated.summary import Summary
from textkiln.federated.summary_file import (
    FORMAT,
    SummaryFile,
    matching_files,
    require_classes_within_limit,
)
from textkiln.federated.tasks.text import flow
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.summaries import rows_to_share
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.tasks.base import require_class_limit


def write_summary(
    data: Labelled, out: Path, draft: TextPlan, min_class_rows: int = 3, device: str = "auto"
) -> Summary:
    """``textkiln federate summarize``."""
    require_class_limit(len({name for own in data.labels for name in listed(own)}), "The table")
    texts, labels = data.take(rows_to_share(data.labels, min_class_rows, "The summary"))
    name, encoder = draft.load_encoder(device, texts)
    plan, language = draft.current().with_encoder(name, encoder), main_language(texts)
    texts = plan.shared(texts, language)
    embeddings = plan.adapt(encoder, texts).embed(texts, "Embedding")
    settings = {"model": plan.model, "encoder": plan.digest, "sharpness": plan.sharpness}
    settings |= {"max_length": encoder.tokens.max_length}
    settings |= {"windows": plan.windows, "multi_label": plan.multi_label}
    notes: flow.Record = {"language": language, "label_separator": data.separator}
    notes |= {"text_column": data.text_column} if isinstance(data.text_column, list) else {}
    notes["spread"] = encoder.reach.spread
    summary = plan.features(encoder.width).summarize(texts, embeddings, labels)
    SummaryFile(summary, settings, notes).save(out)
    return summary


@dataclass
class _Files(flow.Transport):
    total: Summary

    def summary(self) -> tuple[Summary, float, flow.Record]:
        return self.total, 0, {}


def merge_summaries(
    paths: Sequence[Path],
    out: Path,
    source: str | None,
    balance: float,
    own_texts: Sequence[str] = (),
) -> Model:
    """``textkiln federate merge``. `source` names the encoder, if not as the sites did."""
    check_destination(out)
    require(paths, "Give the sites' summary files.")
    require_site_limit(len(paths))
    headers = {path: FORMAT.load_header(path) for path in paths}
    require_classes_within_limit(headers)
    old = [path for path, header in headers.items() if header["format_version"] == 1]
    require(
        not (old and own_texts),
        f"--words cannot be used with {some(old)}, of version 1. Summarize again first.",
    )
    plan = _plan(paths[0], headers[paths[0]], source, bool(old))
    recipe = replace(plan.recipe, preset="fast", balance=balance, repair=plan.repair)
    _, encoder = plan.load_encoder("cpu")
    require(
        encoder.digest() == plan.digest,
        f"{plan.model} is not the encoder that {paths[0]} was made with. Name that with --model.",
    )
    notes, dense = [], plan.features(encoder.width).dense

    def summaries() -> Iterator[Summary]:
        # Sites may keep one encoder under different names; its digest is what must agree.
        ignored = ["model", "windows", "multi_label"] if old else ["model"]
        advice = "Give every site the same --model, --max-length, --windows and --multi-label."
        for path, file in zip(paths, matching_files(paths, ignored, advice), strict=True):
            require(
                not (old and file.settings.get("multi_label")),
                f"{path} has several labels a row, which a version 1 summary cannot. "
                f"Summarize {some(old)} again with this release and --multi-label.",
            )
            notes.append(file.notes)
            yield (file.old or file.summary).narrowed(dense) if old else file.summary

    total = Summary.total(summaries())
    flow.check_labels(total.labels, plan.multi_label)
    if old:
        log.warning(
            "As %s of version 1, the model is the one that version gave. It leaves out character "
            "n-grams, spelling repair, and all but the first --max-length tokens of a text. To "
            "have those, summarize again with this release.",
            some(old) + (" are" if old[1:] else " is"),
        )
    if any(note.get("spread") for note in notes):  # Earlier releases' sites read texts' starts.
        plan.adapt(encoder)
    told = flow.agreed(notes)
    separator = notes[0].get("label_separator")
    columns = {"text_column": told.get("text_column"), "label_separator": separator}
    plan = replace(
        plan, language=told.get("language"), columns={k: v for k, v in columns.items() if v}
    )
    sites = _Files(Setup(plan, dict.fromkeys(map(str, paths), 0), 0), encoder, total)
    flow.solve_head(sites, balance)
    model = replace(flow.finish(sites)[0], recipe=recipe)
    save_model(model := flow.with_own_words(model, own_texts) if own_texts else model, out)
    return model


def _plan(path: Path, header: flow.Record, source: str | None, old: bool) -> TextPlan:
    try:
        settings = header["settings"]
        plan = TextPlan(model=source or settings["model"], max_length=settings["max_length"])
        plan = replace(plan, digest=settings["encoder"], sharpness=float(settings["sharpness"]))
        if old:
            return plan
        return replace(
            plan, windows=settings["windows"], multi_label=settings["multi_label"]
        ).current()
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} does not say how it was made. Make it again.") from error
