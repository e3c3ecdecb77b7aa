"""Three real sites on Banking77 against the simulator: the result, and its seconds and bytes.

The coordinator and the sites share this machine's cores, and talk over loopback.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from itertools import product

import numpy as np
from harness import ENGLISH, main, remembered, size
from processes import output_of, result_of, run_command
from sets import columns, read, write_pairs, write_table

SITES = ("a", "b", "c")


def write_shares():
    from textkiln.federated import partition

    pairs = read("banking-all", "train")
    shares = dict(zip(SITES, partition(columns(pairs)[1], len(SITES), "dirichlet"), strict=True))
    for site, rows in shares.items():
        write_pairs(f"{site}.csv", [pairs[row] for row in rows])
    everything = ((*pairs[row], site) for site, rows in shares.items() for row in rows)
    write_table("all.csv", [("text", "label", "site"), *everything])
    write_pairs("test.csv", read("banking-all", "test"))


def across_sites(*options):
    output_of("federate", "init", "keys", *SITES, "--address", "localhost")
    join = [sys.executable, "-m", "textkiln", "federate", "join"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # The sites share the cores, so each keeps to one thread.
    quiet["env"] = os.environ | {"OMP_NUM_THREADS": "1"}
    sites = [subprocess.Popen([*join, f"keys/{s}.invitation", f"{s}.csv"], **quiet) for s in SITES]
    try:
        output = run_command("federate", "coordinate", "keys", "--out", "real", *options)[0]
        assert [site.wait(60) for site in sites] == [0] * len(SITES)
    finally:
        for site in sites:
            site.kill()
    return json.loads(output)["history"]


def predictions(folder):
    output = output_of("predict", folder, "test.csv")
    return [row["prediction"] for row in csv.DictReader(output.splitlines(True))]


@remembered
def simulated(strategy):
    write_shares()
    options = ("--site-column", "site", "--strategy", strategy, "--test", "test.csv")
    return result_of("federate", "simulate", "all.csv", "--out", strategy, *options)["accuracy"]


@remembered
def networked(strategy, secure):
    simulated(strategy)
    expected = predictions(strategy)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_shares()
        flags = ("--test", "test.csv", "--json", *["--no-secure-aggregation"] * (not secure))
        history = across_sites("--strategy", strategy, *flags)
        same = np.mean(np.array(predictions("a-model")) == expected)
    totals = {key: sum(r[key] for r in history) for key in ("seconds", "bytes_up", "bytes_down")}
    return totals | {"accuracy": history[-1]["accuracy"], "same": same}


def three_sites():
    header = ("Accuracy", "Simulator's", "Same predictions, %", "Seconds")
    yield "Strategy", *header, "MB up a site", "MB down a site"
    every = list(product(("one-round", "head-rounds"), (False, True)))
    for strategy, secure in size(every, every[-1:]):
        run = networked(strategy, secure)
        yield (
            f"`{strategy}`" + ", secure" * secure,
            *(
                f"{100 * share:.2f}"
                for share in (run["accuracy"], simulated(strategy), run["same"])
            ),
            f"{run['seconds']:.0f}",
            *(f"{run[key] / len(SITES) / 1e6:.1f}" for key in ("bytes_up", "bytes_down")),
        )


def fetch_encoder():
    from textkiln.encoders.transformer import TransformerEncoder

    TransformerEncoder.load(ENGLISH, 128, "cpu")


if __name__ == "__main__":
    main(three_sites, offline=True, before=fetch_encoder)
