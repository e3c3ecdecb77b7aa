"""Accuracy against epsilon, in the simulator. The noise has no seed, so figures vary."""

from functools import cache
from itertools import product

from harness import ENGLISH, chosen, main, percent, remembered, seeds, size
from processes import result_of
from sets import columns, data, every_row, read

from textkiln.data.tables.labelled import Labelled
from textkiln.federated import image_model, partition, read_idx, simulate
from textkiln.federated.options import Training
from textkiln.federated.settings import Privacy
from textkiln.federated.simulation.simulator import Execution
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.simulate import TextExperiment

EPSILONS = (1, 4, 8)
SETS = {"banking-all": "Banking77", "hwu64": "HWU64"}
WAYS = {True: "secure aggregation", False: "each site adds all the noise"}
SITES, FRACTION, ROUNDS, HELD_OUT = 3000, 0.05, 30, 6000


@cache
def experiment(name):
    """What `federate simulate` does, with the texts embedded only once."""
    train, test = (
        Labelled("text", "label", "row", *columns(rows))
        for rows in (every_row(name), read(name, "test"))
    )
    sites = dict(enumerate(partition(train.labels, 3, "dirichlet")))
    return TextExperiment(train, test, TextPlan(model=ENGLISH), "auto"), sites


@remembered
def with_private_rows(name, strategy, epsilon=None, secure=False, draw=0):
    prepared, sites = experiment(name)
    privacy = Privacy(epsilon, secure_aggregation=secure)
    plan = prepared.plan(Training(strategy, quorum=3), privacy, len(sites))
    return prepared.federate(plan, sites, {}, Execution(title=None))[0][-1]["accuracy"]


def header():
    return *(f"ε = {epsilon}" for epsilon in size(EPSILONS, EPSILONS[-1:])), "No noise"


def rows():
    yield "Data", "Strategy", *header()
    for name, strategy, secure in product(chosen(SETS), ("head-rounds", "one-round"), WAYS):
        cells = (
            percent(*(with_private_rows(name, strategy, epsilon, secure, n) for n in seeds()))
            for epsilon in size(EPSILONS, EPSILONS[-1:])
        )
        exact = percent(with_private_rows(name, strategy))
        yield SETS[name], f"`{strategy}`, {WAYS[secure]}", *cells, exact


@remembered
def with_private_sites(*flags):
    options = ("--sites", SITES, "--fraction", FRACTION, "--rounds", size(ROUNDS, 1))
    command = ("federate", "simulate", data("mnist"), "--out", "model")
    return result_of(*command, *options, "--epochs", 10, *flags)["accuracy"]


def sites():
    yield "MNIST, 3,000 sites", *header()
    flags = [("--epsilon", epsilon) for epsilon in size(EPSILONS, EPSILONS[-1:])]
    yield "`fedavg`", *(percent(with_private_sites(*own)) for own in (*flags, ()))


@remembered
def on_held_out_images(epochs):
    pixels, labels = read_idx(data("mnist"))
    own = [(pixels[rows], labels[rows]) for rows in partition(labels[:-HELD_OUT], SITES, "iid")]
    options = {"fraction": FRACTION, "rounds": size(ROUNDS, 1), "epochs": epochs, "epsilon": 4}
    held = pixels[-HELD_OUT:], labels[-HELD_OUT:]
    return simulate(image_model("2nn"), own, test=held, **options).history[-1]["accuracy"]


def local_epochs():
    counts = size((1, 5, 10, 20), (1,))
    yield "Epochs at each site", *counts
    yield "Held-out accuracy at ε = 4", *(percent(on_held_out_images(n)) for n in counts)


if __name__ == "__main__":
    main(rows, sites, local_epochs, one_core=True)
