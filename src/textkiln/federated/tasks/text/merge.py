"""The text classifier by files: what a summary says of how it was made, and the plan from that."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from textkiln._support.devices import choose_device
from textkiln._support.folders import check_destination
from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.encoders.defaults import default_encoder
from textkiln.errors import InputError, require
from textkiln.federated.backends.files import Files, write_answers
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.run import federate
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text.classifier import with_own_words
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.learner import TextLearner
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Table
from textkiln.federated.tasks.text.site import TextSite
from textkiln.model.folder import save_model
from textkiln.model.model import Model


def write_summary(
    data: Labelled, out: Path, draft: TextPlan, policy: Policy, device: str = "auto"
) -> Summary:
    """``textkiln federate summarize``."""
    table, encoders = Table(data, "The table"), Encoders(device, data.texts)
    name = draft.model or default_encoder(table.language)
    plan = replace(draft, model=name).with_training(Training(), sites=1)

    def site(plan: TextPlan) -> TextSite:
        return TextSite(plan, table, encoders, name, device=choose_device(device), policy=policy)

    plan = replace(plan, labels=site(plan).about()["labels"])
    plan = plan.with_encoder(encoder := encoders[plan.spec])
    settings = {"model": name, "encoder": plan.digest, "sharpness": plan.sharpness}
    settings |= {"max_length": encoder.tokens.max_length}
    settings |= {"windows": plan.windows, "multi_label": plan.multi_label}
    notes: Record = {"language": table.language, "label_separator": data.separator}
    notes |= {"text_column": data.text_column} if isinstance(data.text_column, list) else {}
    return write_answers(site(plan), settings, notes | {"spread": encoder.reach.spread}, out)


def merge_summaries(
    paths: Sequence[Path],
    out: Path,
    source: str | None,
    balance: float,
    own_texts: Sequence[str] = (),
) -> Model:
    """``textkiln federate merge``. `source` names the encoder, if not as the sites did."""
    check_destination(out)
    files, learner = Files(paths), TextLearner(Encoders("cpu"), balance=balance)
    old = [name for name, header in files.headers.items() if header["format_version"] == 1]
    require(
        not (old and own_texts),
        f"`words=` cannot be used with {some(old)}, of version 1. Summarize again first.",
    )
    plan = _plan(files.headers, source, old)
    recipe = replace(plan.recipe, preset="fast", balance=balance, repair=plan.repair)
    require(
        learner.digest(plan) == plan.digest,
        f"{plan.model} is not the encoder that {paths[0]} was made with. Name that with `model=`.",
    )
    with federate(learner, plan, files) as setup:
        model = replace(learner.model(setup), recipe=recipe)
        if own_texts:
            model = with_own_words(model, own_texts, main_language(own_texts))
        save_model(model, out)
    return model


def _plan(headers: dict[str, Record], source: str | None, old: list[str]) -> TextPlan:
    """`old` are the files of version 1. All can be narrowed to what those hold."""
    _require_same_settings(headers, old)
    (path, first), notes = (
        next(iter(headers.items())),
        [h.get("notes", {}) for h in headers.values()],
    )
    separator = notes[0].get("label_separator")
    try:
        settings = first["settings"]
        plan = TextPlan(
            model=source or settings["model"],
            max_length=settings["max_length"],
            digest=settings["encoder"],
            sharpness=float(settings["sharpness"]),
            spread=any(own.get("spread") for own in notes),
            columns={"label_separator": separator} if separator else None,
        )
        if not old:
            plan = replace(plan, windows=settings["windows"], multi_label=settings["multi_label"])
            return plan.with_training(Training(), sites=1)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} does not say how it was made. Make it again.") from error
    log.warning(
        "As %s of version 1, the model is the one that version gave. It leaves out character "
        "n-grams, spelling repair, and all but the first `max_length=` tokens of a text. To "
        "have those, summarize again with this release.",
        some(old) + (" are" if old[1:] else " is"),
    )
    return plan


def _require_same_settings(headers: dict[str, Record], old: list[str]) -> None:
    # Sites may keep one encoder under different names; its digest is what must agree.
    ignored = {"model", "windows", "multi_label"} if old else {"model"}
    first_path, first = next((path, header["settings"]) for path, header in headers.items())
    for path, header in headers.items():
        settings = header["settings"]
        for name in sorted((first.keys() | settings.keys()) - ignored):
            require(
                settings.get(name) == first.get(name),
                f"{path} was made with another encoder or other settings than {first_path}: its "
                f"{name} is {settings.get(name)!r}, not {first.get(name)!r}. Give every site the "
                "same `model=`, `max_length=`, `windows=` and `multi_label=`.",
            )
        require(
            not (old and settings.get("multi_label")),
            f"{path} has several labels a row, which a version 1 summary cannot. "
            f"Summarize {some(old)} again with this release and `multi_label=True`.",
        )
