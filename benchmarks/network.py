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
    "head-rounds": ("--strategy", "head-rounds"),
    "FedAvg": ("--strategy", "fedavg", "--rounds", 2, "--epochs", 0.05),
}
TRAFFIC = ("seconds", "bytes_up", "bytes_down")
WITH_FLOWERS_MASKS = (
    "-c",
    "from textkiln.network.flower import masks; masks.replace_flowers = lambda: None;"
    "from textkiln.cli.app import main; main()",
)


def split(every):
    from textkiln.federated import partition

    pairs = read_pairs("banking77/train.csv")[::every]
    shares = dict(zip(SITES, partition(columns(pairs)[1], len(SITES), "dirichlet"), strict=True))
    for site, rows in shares.items():
        write_table(f"{site}.csv", [("text", "label"), *(pairs[row] for row in rows)])
    everything = ((*pairs[row], site) for site, rows in shares.items() for row in rows)
    write_table("all.csv", [("text", "label", "site"), *everything])
    write_table("test.csv", [("text", "label"), *read_pairs("banking77/test.csv")[::every]])


def federate(command, source, out, *options, program=("-m", "textkiln")):
    options = ("--out", out, "--test", "test.csv", "--json", *options)
    return json.loads(run_command("federate", command, source, *options, program=program)[0])


def across_sites(*options, program=("-m", "textkiln")):
    join = [sys.executable, *program, "federate", "join"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # The sites share the cores, so each keeps to one thread.
    quiet["env"] = os.environ | {"OMP_NUM_THREADS": "1"}
    sites = [subprocess.Popen([*join, f"keys/{s}.invitation", f"{s}.csv"], **quiet) for s in SITES]
    try:
        result = federate("coordinate", "keys", "real", *options, program=program)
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
    parser.add_argument("--parts", nargs="*", choices=[*STRATEGIES, "masks"], help="all by default")
    options = parser.parse_args()
    quick, parts = options.quick, options.parts or [*STRATEGIES, "masks"]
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
        compare([name for name in STRATEGIES if name in parts][: 1 if quick else None])
        if "masks" in parts and not quick:
            masks()


def masks():
    """Rounds of one step with a few test rows, so that the secure sum is most of the time."""
    write_table("test.csv", [("text", "label"), *read_pairs("banking77/test.csv")[::500]])
    options = ("--strategy", "fedavg", "--rounds", 4, "--epochs", 0.001, "--random-head")
    print_header("A secure round of 10.6 million weights", "Seconds, the median of three")
    for name, program in (("ChaCha20", ("-m", "textkiln")), ("Flower's", WITH_FLOWERS_MASKS)):
        history = across_sites(*options, "--secure-aggregation", program=program)["history"]
        print_row(f"{name} masks", f"{np.median([r['seconds'] for r in history[1:]]):.1f}")


def compare(strategies):
    header = ("Accuracy", "Simulator's", "Same predictions", "Largest weight gap", "Seconds")
    print_header("Last round", *header, "MB up a site", "MB down a site")
    for name in strategies:
        options = STRATEGIES[name]
        simulated = federate("simulate", "all.csv", "simulated", "--site-column", "site", *options)
        expected, weights = predictions("simulated"), load_file("simulated/model.safetensors")
        for mode, flags in (("", ()), (", secure", ("--secure-aggregation",))):
            history = across_sites(*options, *flags)["history"]
            last, counted = history[-1], history if name == "head-rounds" else history[-1:]
            last |= {key: sum(record[key] for record in counted) for key in TRAFFIC}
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
