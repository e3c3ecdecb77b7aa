from pathlib import Path

from textkiln._support.folders import check_destination
from textkiln.cli.common import ModelFolder, OutFolder, Reading
from textkiln.cli.output import print_next
from textkiln.data.tables.options import TableOptions
from textkiln.data.tables.pools import first_texts
from textkiln.errors import import_extra

_CHECKED_ROWS, _ROWS_TO_DRAW_FROM = 1000, 20_000


def export(
    model: ModelFolder,
    /,
    *,
    out: OutFolder,
    int8: bool = False,
    one_graph: bool = False,
    check: Path | None = None,
    reading: Reading = TableOptions(),
) -> None:
    """Export a model to ONNX, so that it runs without torch.

    Without --one-graph, every command that takes a model takes the result. A student then keeps
    its form, as it needs no torch, and only its teacher, if it has one, becomes ONNX.

    Parameters
    ----------
    int8
        Quantise the encoder, which is faster and changes a few predictions.
        A student halves in size.
    one_graph
        Write one graph from token ids to probabilities, to run from any language.
    check
        A table of texts to compare the two models on, in place of made-up ones. One graph also
        learns from them, to make up for what it cannot hold.
    """
    from textkiln.fitting.export import export_model
    from textkiln.model.folder import load_model

    check_destination(out)
    loaded = load_model(model, "cpu")
    most = _ROWS_TO_DRAW_FROM if one_graph else _CHECKED_ROWS
    texts = first_texts(check, reading, most, loaded.columns.text_column) if check else []
    kind = "texts" if texts else "made-up texts"
    if one_graph:
        import_extra("onnx", "onnx")
        from textkiln.fitting.one_graph.export import export_graph

        same = export_graph(loaded, out, int8, texts)
        print(
            f"The graph and its tokenizer are in {out}. On {same.texts:,} held-out {kind} it makes "
            f"the source's prediction for {same.same_prediction:.1%}."
        )
        if not texts:
            print("On real texts it may agree less often. Give some as --check to find out.")
        return
    found = export_model(loaded, model, out, int8, texts)
    checked = f"{found.texts:,} {kind}"
    print(
        f"The exported model is in {out}. On {checked} it makes the source's prediction for "
        f"{found.same_prediction:.1%}, and no probability differs by more than "
        f"{found.largest_difference:.2g}."
    )
    print_next("serve it", "serve", out)
