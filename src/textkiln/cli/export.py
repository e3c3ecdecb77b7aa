from pathlib import Path

from textkiln._support.folders import check_destination
from textkiln.cli.common import ModelFolder, OutFolder, Reading
from textkiln.cli.output import print_next
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import first_texts

_CHECKED_ROWS = 1000


def export(
    model: ModelFolder,
    /,
    *,
    out: OutFolder,
    int8: bool = False,
    check: Path | None = None,
    reading: Reading = TableOptions(),
) -> None:
    """Export a model to ONNX, so that it runs without torch.

    Every command that takes a model takes the result. A student is small and needs no torch
    already. It keeps its form, and only its teacher, if it has one, becomes ONNX.

    Parameters
    ----------
    int8
        Quantise the encoder, which is faster and changes a few predictions.
        A student halves in size.
    check
        A table whose first 1,000 texts to compare the two models on, in place of made-up ones.
    """
    from textkiln.fitting.export import export_model
    from textkiln.model.folder import load_model

    check_destination(out)
    loaded = load_model(model, "cpu")
    texts = first_texts(check, reading, _CHECKED_ROWS, loaded.columns.text_column) if check else []
    found = export_model(loaded, model, out, int8, texts)
    checked = f"{found.texts:,} {'texts' if texts else 'made-up texts'}"
    print(
        f"The exported model is in {out}. On {checked} it makes the source's prediction for "
        f"{found.same_prediction:.1%}, and no probability differs by more than "
        f"{found.largest_difference:.2g}."
    )
    print_next("serve it", "serve", out)
