"""The plan that some summary files were made under, and each file's answers under it."""

from dataclasses import replace

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import InputError, require
from textkiln.federated.backends.summary_file import ONLY, VERSION_1, SummaryFile
from textkiln.federated.messages import Record
from textkiln.federated.options import Training
from textkiln.federated.summary import SUMMARIZE
from textkiln.federated.tasks.text.candidates import Candidate
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.summaries import VERSION, width_for
from textkiln.federated.weights import Weights

_SAME = "Give every site the same `model=`, `max_length=`, `windows=` and `multi_label=`."


def plan_of(headers: dict[str, Record], draft: TextPlan) -> TextPlan:
    """With the candidates that all of the files have, and the features that all of them hold."""
    version = min(header["format_version"] for header in headers.values())
    old = [name for name, header in headers.items() if header["format_version"] == version]
    first, notes = headers[old[0]]["settings"], [own.get("notes", {}) for own in headers.values()]
    shared = None
    for path, header in headers.items():
        try:
            _require_same_settings(path, header["settings"], old[0], first, version)
            own = _candidates(header["settings"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{path} does not say how it was made. Make it again.") from error
        shared = [one for one in shared or own if any(map(one.is_like, own))]
        require(shared, f"{path} was made with another encoder than {next(iter(headers))}. {_SAME}")
    assert shared
    separator = notes[0].get("label_separator")
    plan = replace(
        draft,
        max_length=first["max_length"],
        spread=any(own.get("spread") for own in notes),
        columns={"label_separator": separator} if separator else None,
        digest=shared[0].digest,
    )
    if version > 1:
        plan = replace(plan, windows=first["windows"], multi_label=first["multi_label"])
        plan = plan.with_training(Training(), sites=1)
    if version == VERSION:
        return plan.with_candidates(shared)
    mixed = any(header["format_version"] == VERSION for header in headers.values())
    if version == 1 or mixed:
        lacks = ", spelling repair, and all but the first `max_length=` tokens of a text"
        log.warning(
            "As %s of version %d, the model is the less accurate. It leaves out character "
            "n-grams%s. To mend that, summarize again with this release.",
            some(old) + (" are" if old[1:] else " is"),
            version,
            lacks * (version == 1),
        )
    plan = replace(plan, model=draft.model or shared[0].source, sharpness=shared[0].sharpness)
    return replace(plan, summary_version=version, mixed=mixed)


def answer_in(file: SummaryFile, plan: TextPlan, number: int, stage: str) -> Weights:
    """Over the run's labels and features."""
    if file.version == VERSION:
        wanted = (
            replace(plan.encoders[number], mean_pooled=True)
            if plan.mixed
            else plan.encoders[number]
        )
        part = f"{[*map(wanted.is_like, _candidates(file.settings))].index(True)}/{stage}"
    else:
        cut = plan.summary_version == 1 and VERSION_1 in file.parts
        part = {SUMMARIZE: VERSION_1 if cut else ONLY}[stage]
    if "counts" not in file.parts[part]:
        return file.parts[part]
    summary = file.summary(part)
    if plan.summary_version < VERSION:
        version = 1 if part == VERSION_1 else file.version
        width = width_for(version, summary.sums.shape[1])
        summary = plan.features_of(version, width).narrowing(summary, plan.features(width))
    arrays = summary.over(plan.labels).arrays
    return arrays | {"counts": arrays["counts"].astype(float)}


def _candidates(settings: Record) -> list[Candidate]:
    if "candidates" in settings:
        return [Candidate(**own) for own in settings["candidates"]]
    facts = {"digest": settings["encoder"], "sharpness": float(settings["sharpness"])}
    return [Candidate(settings["model"], mean_pooled=True, **facts)]


def _require_same_settings(path: str, own: Record, other: str, its: Record, version: int) -> None:
    for name in ("max_length", "windows", "multi_label")[: 1 if version == 1 else None]:
        require(
            own[name] == its[name],
            f"{path} was made with other settings than {other}: its {name} is {own[name]!r}, not "
            f"{its[name]!r}. {_SAME}",
        )
    require(
        version > 1 or not own.get("multi_label"),
        f"{path} has several labels a row, which a version 1 summary cannot. "
        f"Summarize {other} again with this release and `multi_label=True`.",
    )
