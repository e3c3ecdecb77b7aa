"""Image retrieval on a long-tailed part of Fashion-MNIST, with P x K and with random batches."""

import argparse
import gzip
import statistics
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from textkiln import PKSampler, batch_hard_triplet_loss, retrieval_scores

BATCH = 32


def read(folder, part):
    def values(name, header):
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    images = values("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return images, values("labels-idx1", 8).long()


def long_tail(images, labels, seed):
    """Classes in random order, with sizes falling geometrically from 2,000 to 20."""
    rng = np.random.default_rng(seed)
    sizes = zip(rng.permutation(10), np.geomspace(2000, 20, 10).round().astype(int), strict=True)
    rows = np.concatenate([rng.permutation(np.flatnonzero(labels == c))[:n] for c, n in sizes])
    return TensorDataset(images[rows], labels[rows])


def train(dataset, balanced, epochs, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 6 * 6, 64)),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    sampler = PKSampler(dataset.tensors[1], BATCH, samples_per_class=4, seed=seed)
    batching = {"batch_sampler": sampler} if balanced else {"batch_size": BATCH, "shuffle": True}
    for _ in range(epochs):
        for images, labels in DataLoader(dataset, **batching):
            optimizer.zero_grad()
            batch_hard_triplet_loss(model(images), labels).backward()
            optimizer.step()
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test-images", type=int, default=5000)
    options = parser.parse_args()
    everything = read(options.data, "train")
    images, labels = (part[: options.test_images] for part in read(options.data, "t10k"))
    for name, balanced in (("P x K", True), ("random", False)):
        runs = []
        for seed in range(options.seeds):
            model = train(long_tail(*everything, seed), balanced, options.epochs, seed)
            with torch.no_grad():
                runs.append(retrieval_scores(model(images), labels, ks=[1]))
        for score in runs[0]:
            values = [100 * run[score] for run in runs]
            spread = statistics.stdev(values) if len(values) > 1 else 0
            print(f"{name} batches, {score}: {statistics.mean(values):.1f} ± {spread:.1f}")


if __name__ == "__main__":
    main()
