"""Print the GPUs that each kind of run reserves. Run only in a network of its own."""

import json
import os
import sys
from pathlib import Path

import psutil
import ray

from support.federation import mlp, sites
from textkiln._support.workers.on_ray import RayWorker
from textkiln.cli.app import run
from textkiln.federated import simulate

model, folder = sys.argv[1], Path(sys.argv[2])
assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
# Ray takes the word for it that there is a GPU, unless all are hidden.
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
ray.init(num_cpus=1, num_gpus=1, object_store_memory=80 * 2**20, include_dashboard=False)
held, stop = [], RayWorker.stop


def noting(worker):
    free = ray.available_resources()
    held.append([1 - free.get(name, 0) for name in ("CPU", "GPU")])
    stop(worker)


RayWorker.stop = noting
for device in ("cpu", "auto"):
    simulate(mlp(), sites(), rounds=1, ray="auto", device=device)
(corpus := folder / "corpus.txt").write_text("Hello there.\n")
where = ("--ray", "auto", "--device", "auto", "--out", str(folder / "out"))
assert run(["annotate", str(corpus), "--model", model, *where]) == 0
ray.shutdown()
(folder / "held.json").write_text(json.dumps(held))
