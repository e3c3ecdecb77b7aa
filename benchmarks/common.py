"""Data sets, separate processes and Markdown tables for the benchmark scripts."""

import csv
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WORK = Path(__file__).parents[1] / "build" / "benchmarks"


def data(name):
    if "TEXTKILN_DATA" not in os.environ:
        sys.exit("Set TEXTKILN_DATA to the data folder that docs/benchmarks.md describes.")
    return Path(os.environ["TEXTKILN_DATA"]).resolve() / name


def read_pairs(name):
    """(text, label) rows."""
    dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if name.endswith(".tsv") else {}
    with data(name).open(encoding="utf-8", newline="") as file:
        return [tuple(row) for row in csv.reader(file, **dialect)][1:]


def write_table(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def columns(pairs):
    return [text for text, _ in pairs], [label for _, label in pairs]


def shuffled(items):
    return random.Random(0).sample(items, len(items))


def in_own_process(function, *arguments):
    """Keep one contestant's imports, threads and memory from touching another's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes(process="self"):
    """A process's peak resident memory, on Linux."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def percent(fractions):
    """The mean, and the standard deviation if there are several."""
    values = [100 * fraction for fraction in fractions]
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


def print_header(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def enter_own_network():
    """Start this script again with nothing but loopback, since Ray and Flower call home."""
    if not os.environ.get("OWN_NETWORK"):
        shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable, *sys.argv]
        os.execvpe("unshare", ["unshare", "-rn", *shell], os.environ | {"OWN_NETWORK": "1"})
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0", FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1"
    )


def run_command(*arguments, program=("-m", "textkiln")):
    """Run textkiln; return its output, seconds, and the peak megabytes of its largest process."""
    started = time.perf_counter()
    command = [sys.executable, *program, *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert status == 0, log.read().decode()
    return output, time.perf_counter() - started, usage.ru_maxrss / 1024
