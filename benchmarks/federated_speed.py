"""Seconds a round of FedAvg: MNIST, 10 of 100 sites, E=1, B=10, without evaluation."""

import copy
import functools
import logging
import os
import time

import numpy as np
import torch
from harness import OPTIONS, main, remembered, size
from processes import in_own_process
from sets import data
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from textkiln.federated import image_model, partition, read_idx, simulate

LR = 0.1
WARM_UP = 3
ROUNDS = {"2nn": 30, "cnn": 7}


@functools.cache
def sites():
    images, labels = read_idx(data("mnist"))
    return [(images[rows], labels[rows]) for rows in partition(labels, 100)]


def seconds_a_round(stamps):
    return float(np.median(np.diff(stamps)[WARM_UP:]))


def ours(name, rounds, batched):
    stamps = []

    def stamp(_):
        stamps.append(time.perf_counter())
        return {}

    options = {"rounds": rounds, "fraction": 0.1, "lr": LR, "batched": batched}
    simulate(image_model(name), sites(), evaluate=stamp, **options)
    return seconds_a_round(stamps)


def train_locally(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=LR)
    for images, labels in batches:
        optimizer.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model.state_dict()


def plain_loop(name, rounds, threads):
    torch.set_num_threads(threads)
    loaders = [DataLoader(TensorDataset(*site), 10, shuffle=True) for site in sites()]
    model, stamps = image_model(name), []
    for _ in range(rounds):
        chosen = np.random.choice(100, 10, replace=False)
        states = [train_locally(copy.deepcopy(model), loaders[site]) for site in chosen]
        model.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
        stamps.append(time.perf_counter())
    return seconds_a_round(stamps)


def flower_site(message, context):
    """One single-threaded actor a core, with its data cached and no DataLoader."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

    images, labels = sites()[context.node_config["partition-id"]]
    model = image_model(message.content["config"]["model"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    state = train_locally(model, ((images[r], labels[r]) for r in torch.randperm(600).split(10)))
    content = {"arrays": ArrayRecord(state), "metrics": MetricRecord({"num-examples": 600})}
    return Message(RecordDict(content), reply_to=message)


def flower(name, rounds):
    from flwr.app import ArrayRecord, ConfigRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    logging.getLogger("flwr").setLevel(logging.ERROR)
    client, server, stamps = ClientApp(), ServerApp(), []
    client.train()(flower_site)

    @server.main()
    def coordinate(grid, _):
        FedAvg(0.1, 0.0, min_train_nodes=10, min_available_nodes=100).start(
            grid,
            ArrayRecord(image_model(name).state_dict()),
            rounds,
            train_config=ConfigRecord({"model": name}),
            evaluate_fn=lambda *_: stamps.append(time.perf_counter()),
        )

    backend = {
        "client_resources": {"num_cpus": 1},
        "init_args": {"address": "local", "include_dashboard": False},
    }
    run_simulation(server, client, 100, backend_config=backend)
    return seconds_a_round(stamps)


def plain_loop_at_its_best(name, rounds):
    threads = size({1, os.cpu_count()}, {1})
    return min(in_own_process(plain_loop, name, rounds, count) for count in threads)


def ceiling(name):
    """Seconds for a round's forward and backward products, at the rate of large ones."""
    with FlopCounterMode(display=False) as counter:
        images, labels = sites()[0]
        cross_entropy(image_model(name)(images), labels).backward()
    square, times = torch.randn(2048, 2048), []
    for _ in range(10):
        started = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - started)
    return 10 * counter.get_total_flops() / (2 * 2048**3 / min(times))


def one_turn(name):
    rounds = size(ROUNDS[name], WARM_UP + 3)
    times = {"textkiln": in_own_process(ours, name, rounds, True)}
    times["Matrix-product ceiling"] = in_own_process(ceiling, name)
    if name == "2nn":
        times["textkiln, `batched=False`"] = in_own_process(ours, name, rounds, False)
        times["Plain DataLoader loop"] = plain_loop_at_its_best(name, rounds)
    if not OPTIONS.ours:
        times["Flower's simulator"] = in_own_process(flower, name, rounds)
    return times


@remembered
def best_times(name, ours_only):
    """Each side's best turn, since a shared machine's speed drifts."""
    found = [one_turn(name) for _ in range(size(3, 1))]
    return {title: min(turn[title] for turn in found) for title in found[0]}


def rounds():
    yield "Model", "Simulator", "Seconds a round", "Times textkiln's"
    for name in size(ROUNDS, ["2nn"]):
        times = best_times(name, OPTIONS.ours)
        for title, seconds in times.items():
            yield name.upper(), title, f"{seconds:.3f}", f"{seconds / times['textkiln']:.2f}"


if __name__ == "__main__":
    main(rounds, offline=True)
