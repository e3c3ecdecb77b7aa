"""Annotate and federate on two Ray nodes, and lose one. Run only in a network of its own."""

import subprocess
import sys
from pathlib import Path

import psutil
import ray
from ray.cluster_utils import Cluster
from torch.testing import assert_close

from support.federation import Restless, mlp, sites
from support.processes import wait_until
from textkiln.federated import simulate

corpus, model, out = sys.argv[1], sys.argv[2], Path(sys.argv[3])
assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
small = {"num_cpus": 1, "object_store_memory": 80 * 2**20}
quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
head = small | {"include_dashboard": False, "_system_config": quick_to_notice}
cluster = Cluster(initialize_head=True, head_node_args=head)
second = cluster.add_node(**small)
cluster.wait_for_nodes()

own = {"rounds": 3, "strategy": Restless(), "local": ["5"]}
there = simulate(mlp(), sites(), **own, ray=cluster.address).model
here = simulate(mlp(), sites(), **own, workers=1, batched=False).model
assert_close(there.state_dict(), here.state_dict(), atol=0, rtol=0)

options = ["--model", model, "--ray", cluster.address, "--out", out]
process = subprocess.Popen([sys.executable, "-m", "textkiln", "annotate", corpus, *options])
wait_until(lambda: len(list(out.rglob("*.shard"))) > 1, process)
cluster.remove_node(second, allow_graceful=False)
assert not list(out.glob("*.jsonl"))
assert process.wait() == 0
ray.shutdown()
cluster.shutdown()
