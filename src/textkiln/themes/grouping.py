"""Group vectors, and choose how many groups there are."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

_MOST_GROUPS, _USUAL_SIZE_AT_LEAST = 200, 6
_NEIGHBOURS, _COUNTS_TRIED, _REFINEMENTS = 8, 24, 4


def groups_of(vectors: np.ndarray) -> np.ndarray:
    """A number for each unit vector, from 0 with no gaps. Memory grows with their square."""
    most = min(_MOST_GROUPS, len(vectors) // _USUAL_SIZE_AT_LEAST)
    if most < 2:
        return np.zeros(len(vectors), np.int64)
    count = min(_NEIGHBOURS, most + 1)
    near = np.argpartition(-(vectors @ vectors.T), count, axis=1)[:, :count].copy()
    # Averaging over neighbours draws each group together, and leaves gaps between the groups.
    smoothed = unit(unit(vectors[near].mean(axis=1))[near].mean(axis=1))
    tree = linkage(smoothed, "ward")
    counts = np.unique(np.geomspace(2, most, _COUNTS_TRIED).round())
    cuts = (_numbered(fcluster(tree, own, "maxclust")) for own in counts)
    # The silhouette alone favours too many groups, and the modularity too few.
    groups = max(
        cuts, key=lambda own: max(_silhouette(vectors, own), 1e-3) * _modularity(near, own)
    )
    both = unit(vectors + smoothed)
    for _ in range(_REFINEMENTS):
        groups = _numbered((both @ unit(means_of(both, groups)).T).argmax(axis=1))
    return groups


def means_of(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    members = np.eye(groups.max() + 1, dtype=np.float32)[groups]
    return (members / members.sum(axis=0)).T @ vectors


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _numbered(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_inverse=True)[1]


def _silhouette(vectors: np.ndarray, groups: np.ndarray) -> float:
    """By cosines, whose mean over a group is the product with the group's mean."""
    distances, own = 1 - vectors @ means_of(vectors, groups).T, (np.arange(len(groups)), groups)
    sizes = np.bincount(groups)[groups]
    within = distances[own] * sizes / np.maximum(sizes - 1, 1)
    distances[own] = 2
    between = distances.min(axis=1)
    return float(np.mean((sizes > 1) * (between - within) / np.maximum(within, between).clip(1e-9)))


def _modularity(near: np.ndarray, groups: np.ndarray) -> float:
    """How much more often than by chance a vector's neighbours are in its group."""
    inside = ((groups[near] == groups[:, None]).sum() - len(groups)) / (near.size - len(groups))
    return float(inside - np.square(np.bincount(groups) / len(groups)).sum())
