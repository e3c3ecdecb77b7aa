from pathlib import Path

from textkiln.cli.common import Data, Device, ModelFolder, Reading, Repair
from textkiln.data.tables.options import TableOptions


def predict(
    model: ModelFolder,
    data: Data = Path("-"),
    /,
    *,
    out: Path | None = None,
    top_k: int = 1,
    threshold: float | None = None,
    explain: bool = False,
    examples: Path | None = None,
    reading: Reading = TableOptions(),
    repair: Repair = True,
    device: Device = "auto",
) -> None:
    """Add a prediction and a confidence to each row, or each line.

    Parameters
    ----------
    out
        A .csv, .tsv, .jsonl, .xlsx or .parquet file. By default CSV goes to standard output.
    top_k
        How many labels to give for each row, the likeliest first.
    threshold
        Leave the prediction empty below this confidence. By default the model's own setting.
    explain
        Add the words that weigh most for each prediction.
    examples
        A labelled table, such as the training rows. Adds the three nearest of its texts.
    """
    from textkiln.data.tables.reader import open_table
    from textkiln.model.folder import load_model
    from textkiln.model.tabular import predict_table, read_test_rows

    loaded = load_model(model, device)
    # The flags that name columns are about DATA; the examples have the model's own.
    plain = TableOptions(encoding=reading.encoding)
    known = read_test_rows(loaded, examples, plain, None) if examples else None
    with open_table(data, reading, loaded.columns.names, lines_ok=True) as table:
        predict_table(loaded, table, reading.text, out, top_k, threshold, repair, explain, known)
