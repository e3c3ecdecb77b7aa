"""Start-up time, and how time and memory grow with the rows.

A tiny random encoder stands in for the real one, whose cost is the same for every row and would
hide any other that grows faster.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

from common import (
    ENGLISH,
    in_own_process,
    print_header,
    print_row,
    read_pairs,
    run_command,
    write_table,
)


def start_up():
    def seconds(*arguments):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    turns = [(seconds("-m", "textkiln", "--help"), seconds("-c", "import torch")) for _ in range(7)]
    ours, torch = map(min, zip(*turns, strict=True))
    print_header("Seconds, best of 7", "`textkiln --help`", "`import torch`", "Ratio")
    print_row("", f"{ours:.2f}", f"{torch:.2f}", f"{ours / torch:.2f}")


def save_tiny_encoder(folder):
    from transformers import AutoTokenizer, BertConfig, BertModel

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    BertModel(BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(ENGLISH).save_pretrained(folder)


def spliced(pairs, count):
    """New texts, each from the halves of two Banking77 texts with one label."""
    rng, by_label = random.Random(0), defaultdict(list)
    for text, label in pairs:
        by_label[label].append(text.split())
    yield "text", "label"
    for _ in range(count):
        label = rng.choice(pairs)[1]
        one, other = rng.choices(by_label[label], k=2)
        yield " ".join(one[: len(one) // 2] + other[len(other) // 2 :]), label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the rows")
    parser.add_argument("--only", choices=("train", "predict"), default="")
    options = parser.parse_args()
    shrink = 50 if options.quick else 1
    start_up()
    pairs = read_pairs("banking77/train.csv")
    commands = {
        "train --preset fast --model encoder --out model": (6250, 12_500, 25_000, 50_000, 100_000),
        "predict model --out predicted.csv": (100_000, 1_000_000),
    }
    print_header("Command", "Rows", "Seconds", "Milliseconds a row", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(save_tiny_encoder, f"{folder}/encoder")
        os.chdir(folder)
        for command, sizes in commands.items():
            for rows in (size // shrink for size in sizes if command.startswith(options.only)):
                write_table("rows.csv", spliced(pairs, rows))
                _, seconds, peak = run_command(*command.split(), "rows.csv")
                cells = (f"{seconds:.0f}", f"{1000 * seconds / rows:.2f}", f"{peak:,.0f}")
                print_row(f"`{command.split()[0]}`", f"{rows:,}", *cells)


if __name__ == "__main__":
    main()
