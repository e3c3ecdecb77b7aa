from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from textkiln._support.atomic import require_file_destination
from textkiln._support.progress import log
from textkiln.cli.common import AsJson, Data, Device, ModelFolder, Repair, WordResources
from textkiln.cli.flags import respell
from textkiln.cli.output import print_json, print_next, print_table
from textkiln.cli.tables import TestTable
from textkiln.errors import require
from textkiln.perturb.resources import Resources


def audit(
    model: ModelFolder,
    data: Data,
    /,
    *,
    out: Path | None = None,
    as_json: AsJson = False,
    against: Annotated[tuple[Path, ...], Parameter(consume_multiple=True)] = (),
    fail_under: float = 0,
    perturbations: str | None = None,
    budget: int = 20,
    seed: int = 0,
    repair: Repair = True,
    device: Device = "auto",
    table: TestTable = TestTable(),
    resources: WordResources = Resources(),
) -> int:
    """Score a model on texts as people might really type them.

    Parameters
    ----------
    out
        An HTML report to write.
    against
        Other model folders to show beside it.
    fail_under
        Exit with status 1 if accuracy is below this fraction, clean or under any perturbation.
    perturbations
        The families to run, separated by commas; all by default.
    budget
        Queries for each row of the worst-case search; 0 leaves it out.
    seed
        Of the perturbations.
    """
    from textkiln.audit.models import audit_models
    from textkiln.model.folder import load_model
    from textkiln.report import write_report

    require(0 <= fail_under <= 1, "--fail-under is a fraction, such as 0.8.")
    if out:
        require_file_destination(out)
    models = {folder: load_model(folder, device) for folder in (model, *against)}
    options = {"perturbations": perturbations, "budget": budget, "seed": seed, **vars(resources)}
    audits = audit_models(models, table.read(data, models[model]), repair, options)
    for found in audits.values():
        found["skipped"] = {family: respell(why) for family, why in found["skipped"].items()}
    first, others = audits[str(model)], dict(list(audits.items())[1:])
    for family, reason in first["skipped"].items():
        log.warning("%s did not run. %s", family, reason)
    if out:
        write_report(out, audits)
        log.info("The report is in %s.", out)
    if as_json:
        print_json(first | ({"against": others} if others else {}))
    else:
        _print_audits(audits)
        _print_next(model)
    accuracies = {name: result["accuracy"] for name, result in first["perturbations"].items()}
    accuracies = {"clean": first["clean"]} | accuracies
    if failing := [f"{n} {value:.1%}" for n, value in accuracies.items() if value < fail_under]:
        log.warning("Below --fail-under: %s.", ", ".join(failing))
    return int(bool(failing))


def _print_next(model: Path) -> None:
    from textkiln.model.requirements import REQUIREMENTS_FILE

    if (model / REQUIREMENTS_FILE).exists():  # Only a student or an export has one.
        print_next("serve it", "serve", model)
    else:
        print_next("make a small, fast copy", "distill", model, "TRAIN.csv", "--out", "small")


def _print_audits(audits: dict[str, dict[str, Any]]) -> None:
    def results(found: dict[str, Any]) -> dict[str, Any]:
        clean = {"accuracy": found["clean"], "interval": found["interval"], "coverage": None}
        worst = {"worst case": found["worst_case"]} if found["worst_case"] else {}
        return {"clean": clean, **found["perturbations"], **worst}

    first, *others = map(results, audits.values())
    print_table(
        ("Perturbation", "Accuracy", "95% interval", "Rows changed", *list(audits)[1:]),
        (
            [
                name + " (trained on)" * result.get("trained_on", False),
                result["accuracy"],
                "{:.1%} to {:.1%}".format(*result["interval"]),
                result["coverage"],
                *(other[name]["accuracy"] for other in others),
            ]
            for name, result in first.items()
        ),
    )
