"""How time and memory grow with the rows.

A tiny random encoder stands in for the real one, whose cost is the same for every row and would
hide any other that grows faster.
"""

from harness import ENGLISH, main, remembered, size
from processes import in_own_process, run_command
from sets import read, spliced, write_table

COMMANDS = {
    "train --preset fast": ("--model encoder --out model", (6250, 25_000, 100_000)),
    "predict": ("model --out predicted.csv", (100_000, 1_000_000)),
}


def save_tiny_encoder(folder):
    from transformers import AutoTokenizer, BertConfig, BertModel

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    BertModel(BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(ENGLISH).save_pretrained(folder)


@remembered
def cost(command, rows):
    write_table("rows.csv", spliced(read("banking-all", "train"), rows))
    return run_command(*command.split(), *COMMANDS[command][0].split(), "rows.csv")[1:]


def growth():
    in_own_process(save_tiny_encoder, "encoder")
    yield "Command", "Rows", "Seconds", "Milliseconds a row", "Peak MB"
    for command, (_, counts) in COMMANDS.items():
        for rows in size(counts, [500]):
            seconds, peak = cost(command, rows)
            cells = (f"{seconds:.0f}", f"{1000 * seconds / rows:.2f}", f"{peak:,.0f}")
            yield f"`{command}`", f"{rows:,}", *cells


if __name__ == "__main__":
    main(growth)
