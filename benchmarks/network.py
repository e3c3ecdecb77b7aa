"""Three real sites on Banking77 against the simulator: the result, and seconds and bytes a round.

The coordinator and the sites share this machine's cores, and talk over loopback.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile

import numpy as np
from common import (
    ENGLISH,
    columns,
    data,
    enter_own_network,
    print_header,
    print_row,
    read_pairs,
    run_command,
    write_table,
)
from safetensors.numpy import load_file

SITES = ("a", "b", "c")
STRATEGIES = {
    "one-round": (),
    "FedAvg": ("--strategy", "fedavg", "--rounds", 2, "--epochs", 0.05),
}


def split(every):
    from textkiln.federated import partition

    pairs = read_pairs("banking77/train.csv")[::every]
    shares = dict(zip(SITES, partition(columns(pairs)[1], len(SITES), "dirichlet"), strict=True))
    for site, rows in shares.items():
        write_table(f"{site}.csv", [("text", "label"), *(pairs[row] for row in rows)])
    everything = ((*pairs[row], site) for site, rows in shares.items() for row in rows)
    write_table("all.csv", [("text", "label", "site"), *everything])
    write_table("test.csv", [("text", "label"), *read_pairs("banking77/test.csv")[::every]])


def federate(command, source, out, *options):
    options = ("--out", out, "--test", "test.csv", "--json", *options)
    return json.loads(run_command("federate", command, source, *options)[0])


def across_sites(*options):
    join = [sys.executable, "-m", "textkiln", "federate", "join"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # The sites share the cores, so each keeps to one thread.
    quiet["env"] = os.environ | {"OMP_NUM_THREADS": "1"}
    sites = [subprocess.Popen([*join, f"keys/{s}.invitation", f"{s}.csv"], **quiet) for s in SITES]
    try:
        result = federate("coordinate", "keys", "real", *options)
        assert [site.wait(60) for site in sites] == [0] * len(SITES)
    finally:
        for site in sites:
            site.kill()
    return result


def predictions(folder):
    output = run_command("predict", folder, "test.csv")[0]
    return np.array([row["prediction"] for row in csv.DictReader(output.splitlines(True))])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one-round, on a tenth of the rows")
    quick = parser.parse_args().quick
    os.environ["TEXTKILN_DATA"] = str(data(""))
    if not os.environ.get("OWN_NETWORK"):
        from transformers import AutoModel, AutoTokenizer

        # Fetched while there still is a network.
        AutoModel.from_pretrained(ENGLISH), AutoTokenizer.from_pretrained(ENGLISH)
    enter_own_network()
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        split(10 if quick else 1)
        run_command("federate", "init", "keys", *SITES, "--address", "localhost")
        compare(list(STRATEGIES)[: 1 if quick else None])


def compare(strategies):
    header = ("Accuracy", "Simulator's", "Same predictions", "Largest weight gap", "Seconds")
    print_header("Last round", *header, "MB up a site", "MB down a site")
    for name in strategies:
        options = STRATEGIES[name]
        simulated = federate("simulate", "all.csv", "simulated", "--site-column", "site", *options)
        expected, weights = predictions("simulated"), load_file("simulated/model.safetensors")
        for mode, flags in (("", ()), (", secure", ("--secure-aggregation",))):
            last = across_sites(*options, *flags)["history"][-1]
            theirs = load_file("a-model/model.safetensors")
            print_row(
                name + mode,
                *(f"{100 * result['accuracy']:.2f}" for result in (last, simulated)),
                f"{np.mean(predictions('a-model') == expected):.2%}",
                f"{max(np.abs(theirs[key] - weights[key]).max() for key in weights):.2g}",
                f"{last['seconds']:.0f}",
                *(f"{last[key] / len(SITES) / 1e6:.1f}" for key in ("bytes_up", "bytes_down")),
            )


if __name__ == "__main__":
    main()
