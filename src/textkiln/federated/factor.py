"""A summary's sums of products as a factor of them, which is quick to solve and small to send.

The factor is Cholesky's. It follows from the sums alone, so it shows no more than they do. It has
no more rows than the site has, and rounding it is like a little noise on the features, where
rounding the products themselves would ruin the solution.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from textkiln.errors import InputError, require
from textkiln.federated.summary import Summary, upper
from textkiln.federated.weights import Weights

_ROUNDING = 3e-5  # A pivot below this share of the mean one is no more than that.
# The step, in a column's usual size, grows with the values to send. About 3.5 bits each are left.
_COARSEST, _VALUES_FOR_A_WHOLE_STEP = 0.4, 35e6
_FINER_TARGETS = 8
_WIDEST = 20_000
_LARGEST_CODE = 2**15 - 2


@dataclass(frozen=True)
class Factor:
    """Made-up rows that give the same ridge regression as the real ones."""

    features: np.ndarray
    targets: np.ndarray
    order: np.ndarray  # of the columns, in which the features are a triangle

    @classmethod
    def of(cls, summary: Summary) -> Self:
        gram = np.zeros((width := summary.sums.shape[1], width))
        gram[upper(width)] = summary.products
        least = _ROUNDING * gram.diagonal().mean()
        lower, order, rank, _ = linalg.lapack.dpstrf(gram.T, least, lower=1, overwrite_a=1)
        triangle, order = np.triu(lower.T[:rank]), order - 1
        sums = summary.sums.T[order[:rank]]
        targets = linalg.solve_triangular(triangle[:, :rank], sums, trans="T")
        return cls(triangle.astype(np.float32)[:, np.argsort(order)], targets, order)


def packed(summary: Summary) -> Weights:
    """In place of its arrays. `unpacked` gives those back, rounded."""
    with threadpool_limits(1, "blas"):  # The last digits depend on the threads.
        factor = Factor.of(summary)
    values = np.hstack([factor.features[:, factor.order], factor.targets], dtype=np.float32)
    rank, width = factor.features.shape
    # The first row is near to the mean of all, and the others are what tells rows apart.
    usual = np.sqrt(np.einsum("ij,ij->j", values[1:], values[1:]) / rank)
    usual[width:] /= _FINER_TARGETS
    steps = usual * min(rank * width / _VALUES_FOR_A_WHOLE_STEP, _COARSEST)
    steps = np.maximum(steps, np.abs(values).max(axis=0) / _LARGEST_CODE).clip(min=1e-20)
    codes = np.rint(values / steps).astype("<i2")
    # With the sign in the lowest bit, the upper bytes are nearly all 0.
    planes = ((codes << 1) ^ (codes >> 15)).reshape(-1, 1).view(np.uint8).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    content = np.frombuffer(packer.compress(planes.tobytes()) + packer.flush(), np.uint8)
    rest = {name: own for name, own in summary.arrays.items() if name not in ("sums", "products")}
    return rest | {"codes": content, "steps": steps, "order": factor.order.astype(np.int32)}


def unpacked(arrays: Weights, width: int | None = None) -> Weights:
    """Arrays that add up. Others are given back as they are. `width` is the features expected."""
    if "codes" not in arrays:
        return arrays
    rest = dict(arrays)
    try:
        content, steps, order = (rest.pop(name) for name in ("codes", "steps", "order"))
        width = len(order) if width is None else width
        whole = np.array_equal(np.sort(order), np.arange(width))
        require(
            whole and width <= _WIDEST and len(steps) == width + len(rest["counts"]),
            "its parts do not fit",
        )
        planes = zlib.decompressobj().decompress(content.tobytes(), 2 * width * len(steps))
        codes = np.frombuffer(planes, np.uint8).reshape(2, -1).T.copy().view("<u2")
        codes = (codes >> 1).astype(np.int16) ^ -(codes & 1).astype(np.int16)
        values = codes.reshape(-1, len(steps)) * steps.astype(np.float32)
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise InputError("its summary cannot be unpacked") from error
    features, targets = values[:, np.argsort(order)], values[:, width:]
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        products = (features.T @ features)[upper(width)]
        return rest | {"sums": targets.T @ features, "products": products}
