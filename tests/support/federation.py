"""Small federations, and a round engine fed with made-up updates."""

import gzip

import numpy as np
import torch
from torch import nn

from textkiln.federated.checkpoint import RunState
from textkiln.federated.engine import Engine
from textkiln.federated.messages import Update
from textkiln.federated.settings import Rounds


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


def run_engine(folder, start, reply, rows=(1, 2, 5), parameters=("w",), **settings):
    """`reply(order)` gives a site's new weights."""

    def transport(orders):
        return (Update(order.site, reply(order), rows[order.site], 1, 0.0) for order in orders)

    names = {f"site{site}": count for site, count in enumerate(rows)}
    state = RunState(folder, "", names, parameters, start)
    Engine(Rounds(**settings), state, transport, lambda _: {}).run()
    return state


def write_idx(folder, zipped=True):
    rng = np.random.default_rng(0)
    folder.mkdir()
    for part, rows in (("train", 300), ("t10k", 60)):
        labels = np.arange(rows, dtype=np.uint8) % 4
        images = rng.integers(0, 60, (rows, 8, 8), np.uint8)
        images[np.arange(rows), labels * 2] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            content = (
                bytes([0, 0, 8, array.ndim])
                + np.array(array.shape, ">u4").tobytes()
                + array.tobytes()
            )
            path = folder / f"{part}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)
    return folder
