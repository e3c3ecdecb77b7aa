"""Aggregate the same updates with Flower's strategies and with ours, and print the differences."""

import json
import sys
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from flwr.supercore.task_identity import TaskIdentity

from support.federation import run_engine

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
ROWS = (3, 10, 1, 7, 4)
START = np.linspace(-1, 1, 6)


def local_result(site, weights):
    return weights + np.sin(weights * (site + 1) + site)


def flowers(strategy):
    weights = START
    for number in range(1, 5):
        strategy.current_arrays = {"w": weights}
        replies = []
        for site, rows in enumerate(ROWS):
            arrays = ArrayRecord({"w": Array(local_result(site, weights))})
            content = RecordDict(
                {"arrays": arrays, "metrics": MetricRecord({"num-examples": rows})}
            )
            replies.append(Message(content, site, "train"))
        weights = strategy.aggregate_train(number, replies)[0]["w"].numpy()
    return weights


def ours(name):
    def reply(order):
        return {"w": local_result(order.site, order.weights["w"])}

    return run_engine(
        Path(sys.argv[1]), {"w": START}, reply, ROWS, strategy=name, rounds=4
    ).weights["w"]


strategies = {
    "fedavg": flower.FedAvg(),
    "fedadam": flower.FedAdam(eta=0.01),
    "fedyogi": flower.FedYogi(),
    "krum": flower.MultiKrum(num_malicious_nodes=1, num_nodes_to_select=4),
    "median": flower.FedMedian(),
    "trimmed-mean": flower.FedTrimmedAvg(beta=0.2),
}
print(json.dumps({name: np.abs(ours(name) - flowers(s)).max() for name, s in strategies.items()}))
