from pathlib import Path
from typing import Any

from textkiln._support.folders import check_destination
from textkiln.cli.common import AsJson, Data, Device, ModelFolder, OutFolder
from textkiln.cli.output import megabytes, print_evaluate, print_json, print_table
from textkiln.cli.tables import TestTable
from textkiln.data.tables.pools import read_further_pool


def distill(
    model: ModelFolder,
    data: Data,
    /,
    *,
    out: OutFolder,
    unlabelled: Path | None = None,
    escalate: float = 0.0,
    seed: int = 0,
    as_json: AsJson = False,
    table: TestTable = TestTable(),
    device: Device = "auto",
) -> None:
    """Teach a small, fast student to give a model's answers.

    Parameters
    ----------
    unlabelled
        More texts for the teacher to label: a table, or a file with one text a line. Thousands
        help a lot.
    escalate
        Keep the teacher in the folder, and send it this share of the texts, such as 0.1: those on
        which the student is least sure.
    seed
        The same seed gives the same student on one CPU.
    """
    check_destination(out)

    from textkiln.fitting.distillation.folder import distill_to_folder
    from textkiln.model.folder import load_model

    teacher = load_model(model, device)
    rows = table.read(data, teacher)
    pool = []
    if unlabelled:
        pool = read_further_pool(unlabelled, table.reading.encoding, rows.text_column).texts
    found = distill_to_folder(teacher, model, rows, out, pool, escalate, seed, device)
    if as_json:
        print_json(found)
        return
    print(f"Distilled from {found['texts']:,} texts. The student is in {out}.\n")
    _print_comparison(found, teacher.task.main_measure.title().replace("_", "-"))
    print_evaluate(out)


def _print_comparison(found: dict[str, Any], measure: str) -> None:
    agreement = found.get("agreement_with_escalation", found["agreement"])
    rows = [
        [name.title(), share, round(own["texts_per_second"]), megabytes(own["bytes"])]
        for name, share in (("teacher", 1.0), ("student", agreement))
        for own in [found[name]]
    ]
    print_table(("", "Agreement", "Texts a second", "Size"), rows)
    alone = f" Alone, the student agrees on {found['agreement']:.1%}." * ("escalate" in found)
    print(f"\nAgreement is on {found['held_out']:,} texts held out from the student.{alone}")
    if "score" in found:
        estimate = found.get("teachers_estimate")
        theirs = f"; the teacher's own estimate is {estimate:.1%}" if estimate else ""
        print(f"{measure} of the student alone on their labels is {found['score']:.1%}{theirs}.")
