"""A federation by files: each site writes a summary, and anyone merges them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from textkiln.classifier.folder import save_model
from textkiln.classifier.model import Model
from textkiln.errors import InputError, require
from textkiln.federated.plan import Setup
from textkiln.federated.summary import Ridge, Summary
from textkiln.federated.summary_file import load_summary, matching_summaries, save_summary
from textkiln.folders import check_destination
from textkiln.tables.labelled import Labelled
from textkiln.text_federation import flow
from textkiln.text_federation.plan import TextPlan
from textkiln.text_federation.summaries import rows_to_share


def write_summary(
    data: Labelled, out: Path, draft: TextPlan, min_class_rows: int = 3, device: str = "auto"
) -> Summary:
    """``textkiln federate summarize``."""
    texts, labels = data.take(rows_to_share(data.labels, min_class_rows, "The summary"))
    name, encoder = draft.load_encoder(device, texts)
    plan = draft.with_encoder(name, encoder)
    summary = plan.summarize(encoder.embed(texts, "Embedding"), labels)
    settings = {"model": plan.model, "encoder": plan.digest, "sharpness": plan.sharpness}
    save_summary(out, summary, settings | {"max_length": encoder.tokens.max_length})
    return summary


@dataclass
class _Files(flow.Transport):
    total: Summary

    def solve(self) -> tuple[Ridge, flow.Record]:
        return self.setup.plan.solve(self.total, len(self.setup.site_rows)), {}


def merge_summaries(paths: Sequence[Path], out: Path, source: str | None, balance: float) -> Model:
    """``textkiln federate merge``. `source` names the encoder, if not as the sites did."""
    check_destination(out)
    require(paths, "Give the sites' summary files.")
    # Sites may keep one encoder under different names; its digest is what must agree.
    total = Summary.total(matching_summaries(paths, ignored=["model"]))
    flow.check_labels(total.labels)
    settings = load_summary(paths[0])[1]
    try:
        plan = TextPlan(model=source or settings["model"], max_length=settings["max_length"])
        plan = replace(plan, digest=settings["encoder"], sharpness=float(settings["sharpness"]))
    except (KeyError, TypeError) as error:
        raise InputError(f"{paths[0]} does not say how it was made. Make it again.") from error
    recipe = replace(plan.recipe, preset="fast", balance=balance)
    _, encoder = plan.load_encoder("cpu")
    require(
        encoder.digest() == plan.digest,
        f"{plan.model} is not the encoder that {paths[0]} was made with. Name that with --model.",
    )
    sites = _Files(Setup(plan, dict.fromkeys(map(str, paths), 0), 0), encoder, total)
    flow.solve_head(sites, balance)
    save_model(model := replace(flow.finish(sites)[0], recipe=recipe), out)
    return model
