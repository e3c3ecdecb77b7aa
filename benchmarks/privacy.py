"""Accuracy against epsilon, in the simulator. The noise has no seed, so figures vary."""

import argparse
import json

from common import (
    ENGLISH,
    WORK,
    columns,
    data,
    percent,
    print_header,
    print_row,
    read_pairs,
    run_command,
)

from textkiln.federated import partition
from textkiln.federated.options import Training
from textkiln.federated.settings import Privacy
from textkiln.federated.simulation.simulator import Execution
from textkiln.tables.labelled import Labelled
from textkiln.text_federation.plan import TextPlan
from textkiln.text_federation.simulate import TextExperiment

EPSILONS = (1, 4, 8)
HEADER = (*(f"ε = {epsilon}" for epsilon in EPSILONS), "None")
SETS = {
    "Banking77": (["banking77/train.csv"], "banking77/test.csv"),
    "HWU64": (["suite/hwu64/train.csv", "suite/hwu64/pool.csv"], "suite/hwu64/test.csv"),
}


def rows(name, every):
    """What `federate simulate` does, with the texts embedded only once."""

    def table(*files):
        pairs = [pair for file in files for pair in read_pairs(file)]
        return Labelled("text", "label", "row", *columns(pairs[::every]))

    train, test = table(*SETS[name][0]), table(SETS[name][1])
    experiment = TextExperiment(train, test, TextPlan(model=ENGLISH), "auto")
    sites = dict(enumerate(partition(train.labels, 3, "dirichlet")))

    def accuracy(strategy, privacy):
        plan = experiment.plan(Training(strategy, quorum=3), privacy, len(sites))
        return experiment.federate(plan, sites, {}, Execution(title=None))[0][-1]["accuracy"]

    print_header(f"{name}, {len(train.texts):,} rows at 3 sites", *HEADER)
    ways = {"secure aggregation, quorum 3": True, "each site adds all the noise": False}
    for strategy in ("head-rounds", "one-round"):
        exact = percent([accuracy(strategy, Privacy())])
        for way, secure in ways.items():
            promises = [Privacy(epsilon, secure_aggregation=secure) for epsilon in EPSILONS]
            runs = [[accuracy(strategy, promise) for _ in range(3)] for promise in promises]
            print_row(f"`{strategy}`, {way}", *map(percent, runs), exact)


def sites(rounds):
    def accuracy(*privacy):
        options = ("--sites", 3000, "--fraction", 0.05, "--rounds", rounds, "--epochs", 5)
        out = ("--out", WORK / "private-images", "--json")
        output = run_command("federate", "simulate", data("mnist"), *out, *options, *privacy)[0]
        return json.loads(output)["accuracy"]

    print_header("MNIST, 3,000 sites, for each site", *HEADER)
    runs = [[accuracy("--epsilon", epsilon)] for epsilon in EPSILONS]
    print_row(f"FedAvg, {rounds} rounds of 5%", *map(percent, runs), percent([accuracy()]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, and 2 rounds")
    parser.add_argument("--parts", nargs="+", choices=("rows", "sites"), default=("rows", "sites"))
    options = parser.parse_args()
    for name in SETS if "rows" in options.parts else ():
        rows(name, 10 if options.quick else 1)
    if "sites" in options.parts:
        sites(2 if options.quick else 30)
