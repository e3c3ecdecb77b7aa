"""Deal a data set's rows out to simulated sites."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from textkiln.data.splits import Splitter
from textkiln.errors import InputError, require
from textkiln.federated.settings import require_site_limit
from textkiln.training.labels import class_numbers

Method = Literal["iid", "shards", "dirichlet", "uneven"]
SiteRows = dict[str, np.ndarray]  # row numbers, by site


def partition(
    labels: Any,
    sites: int,
    method: Method = "iid",
    *,
    seed: int = 0,
    alpha: float = 0.5,
    shards_per_site: int = 2,
) -> list[np.ndarray]:
    """Return each site's row numbers. Every row is used once, and no site is empty.

    Args:
        labels: One label a row, in any form that `PKSampler` takes.
        sites: How many sites; at most 10,000.
        method: ``"iid"`` for equal random shares; ``"shards"`` for runs of the label-sorted
            rows (McMahan et al. 2017); ``"dirichlet"`` to split each class by random
            proportions; ``"uneven"`` for random shares of log-normal sizes.
        seed: Of the split.
        alpha: The Dirichlet concentration; lower is more skewed.
        shards_per_site: For ``"shards"``.

    Examples:
        >>> [len(rows) for rows in partition([0, 1] * 6, sites=3)]
        [4, 4, 4]
    """
    require_site_limit(sites)
    classes = class_numbers(labels)
    require(
        1 <= sites <= len(classes),
        f"Cannot split {len(classes):,} rows over {sites:,} sites. Use 1 to {len(classes):,}.",
    )
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(classes))
    by_label = rows[np.argsort(classes[rows], kind="stable")]
    if method == "iid":
        shares = np.array_split(rows, sites)
    elif method == "shards":
        require(
            1 <= sites * shards_per_site <= len(rows),
            f"Cannot cut {len(rows):,} rows into {shards_per_site} shards for each of "
            f"{sites:,} sites. Use fewer sites.",
        )
        shards = np.array_split(by_label, sites * shards_per_site)
        hands = rng.permutation(len(shards)).reshape(sites, shards_per_site)
        shares = [np.concatenate([shards[shard] for shard in hand]) for hand in hands]
    elif method == "dirichlet":
        require(0 < alpha < np.inf, "alpha must be above 0.")
        shares = _dirichlet(by_label, np.bincount(classes), sites, alpha, rng)
    elif method == "uneven":
        weights = rng.lognormal(size=sites)
        sizes = 1 + rng.multinomial(len(rows) - sites, weights / weights.sum())
        shares = np.split(rows, np.cumsum(sizes)[:-1])
    else:
        raise InputError(f"Unknown partition {method!r}. Use iid, shards, dirichlet or uneven.")
    return [np.sort(share) for share in shares]


def group_rows(site_of_row: np.ndarray) -> list[np.ndarray]:
    """Row numbers for each site number."""
    ends = np.cumsum(np.bincount(site_of_row))
    return np.split(np.argsort(site_of_row, kind="stable"), ends[:-1])


def _dirichlet(
    by_label: np.ndarray, sizes: np.ndarray, sites: int, alpha: float, rng: np.random.Generator
) -> list[np.ndarray]:
    site_of_row = np.concatenate(
        [rng.choice(sites, size, p=rng.dirichlet(np.full(sites, alpha))) for size in sizes]
    )
    counts = np.bincount(site_of_row, minlength=sites)
    empty = np.flatnonzero(counts == 0)
    # An empty site takes a row from a site that keeps another.
    spare = np.setdiff1d(np.arange(len(by_label)), np.unique(site_of_row, return_index=True)[1])
    site_of_row[rng.choice(spare, len(empty), replace=False)] = empty
    return [by_label[places] for places in group_rows(site_of_row)]


def hold_out(
    sites: SiteRows, share: float, seed: int, texts: Sequence[str] = ()
) -> tuple[SiteRows, SiteRows]:
    """Set validation rows aside. They do not depend on the partition, unless it empties a site.

    The duplicates among `texts` are held out together, at whichever sites they are.
    """
    require(0 <= share < 1, "`validation=` must be at least 0 and below 1.")
    held = np.zeros(total := sum(map(len, sites.values())), bool)
    splitter = Splitter.of(texts, seed=seed) if texts else Splitter.of_unrelated(total, seed)
    held[splitter.hold_out(share)] = True
    for rows in sites.values():
        if held[rows].all():
            held[splitter.with_their_groups(rows[:1])] = False
    training = {name: rows[~held[rows]] for name, rows in sites.items()}
    return training, {name: rows[held[rows]] for name, rows in sites.items() if held[rows].any()}
