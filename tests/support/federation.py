"""Small federations, and a round engine fed with made-up updates."""

import gzip
from collections import defaultdict, deque
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from textkiln.federated import Strategy
from textkiln.federated.messages import Update
from textkiln.federated.rounds.checkpoint import RunState
from textkiln.federated.rounds.engine import Engine
from textkiln.federated.settings import Rounds
from textkiln.federated.site import Site
from textkiln.federated.tasks.modules.task import ModuleTask


def sites(sizes=(23, 70, 6, 130), dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    data = []
    for site, size in enumerate(sizes):
        classes = torch.randint(site % 2, 3, (size,), generator=generator)
        points = torch.randn(size, 2, 3, generator=generator) + torch.eye(3)[classes][:, None]
        data.append((points.to(dtype), classes))
    return data


def mlp(*middle):
    torch.manual_seed(0)
    hidden = (nn.Linear(6, 8), *middle, nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, 3))


def run_engine(
    folder, start, reply, rows=(1, 2, 5), parameters=("w",), steps=lambda _: 1, **settings
):
    """`reply(order)` gives a site's new weights. That order has the site's number."""

    def transport(orders):
        return (
            Update(o.site, reply(replace(o, site=int(o.site[4:]))), names[o.site], steps(o), 0.0)
            for o in orders
        )

    names = {f"site{site}": count for site, count in enumerate(rows)}
    settings = Rounds(**settings)
    state = RunState(
        folder, [""], names, parameters, dict(start), settings, settings.new_strategy()
    )
    Engine(state, transport, lambda _: {}).run()
    return state


def write_idx(folder, zipped=True, rows=300, classes=4):
    rng = np.random.default_rng(0)
    folder.mkdir()
    for part, size in (("train", rows), ("t10k", 60)):
        labels = np.arange(size, dtype=np.uint8) % classes
        images = rng.integers(0, 60, (size, 8, 8), np.uint8)
        images[np.arange(size), labels * 2] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            content = (
                bytes([0, 0, 8, array.ndim])
                + np.array(array.shape, ">u4").tobytes()
                + array.tobytes()
            )
            path = folder / f"{part}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)
    return folder


class Restless(Strategy):
    """Uses every hook, and keeps state of many kinds, which the sites' steps depend on."""

    def __init__(self, pull=0.1):
        self.pull, self.rng, self.asked = pull, np.random.default_rng(0), defaultdict(int)
        self.velocity, self.recent = {}, deque(maxlen=2)

    def choose_sites(self, rng):
        return sorted(self.sites, key=lambda site: self.asked[site] + self.rng.random())[:3]

    def aggregate(self, updates):
        updates = list(updates)
        for update in updates:
            self.asked[update.site] += 1
            self.recent.append((update.site, np.float32(update.loss)))
        self.pull = self.record["pull"] = sum(float(loss) for _, loss in self.recent) / 10
        return super().aggregate(updates)

    def server_step(self, name, change):
        self.velocity[name] = self.velocity.get(name, 0) / 2 + torch.from_numpy(change)
        return self.velocity[name]

    def local_step(self, model, batch, optimizer):
        self.pull *= 0.9
        optimizer.param_groups[0]["weight_decay"] = self.pull / self.round
        return super().local_step(model, batch, optimizer)


class Numbers(Site):
    """A site with any rows and stages."""

    examples = about = save = None

    def __init__(self, plan, policy, examples, stages):
        self.examples, self.STAGES = examples, stages
        super().__init__(plan, policy=policy, device=torch.device("cpu"))

    @property
    def digest(self):
        return str(self.examples)

    def task(self, head):
        return ModuleTask(mlp())
