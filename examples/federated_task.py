"""A task for `federate coordinate` and `join`: --task examples.federated_task:task

It predicts a ticket's class from its hashed words. Each site reads a table of its own.
"""

import csv
import zlib

import torch

from textkiln.federated import Task

CLASSES = ["billing", "bug", "cancellation", "delivery", "feature_request", "login", "refund"]
BUCKETS = 2048


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    counts = torch.zeros(len(rows), BUCKETS)
    for number, row in enumerate(rows):
        for word in row["text"].lower().split():
            counts[number, zlib.crc32(word.strip(".,?!").encode()) % BUCKETS] += 1
    return counts, [CLASSES.index(row["label"]) for row in rows]


task = Task(
    model=lambda: torch.nn.Linear(BUCKETS, len(CLASSES)),
    data=read,
    optimizer=lambda parameters: torch.optim.Adam(parameters, lr=0.02),
)
