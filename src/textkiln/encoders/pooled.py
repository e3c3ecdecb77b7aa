"""What the encoders that run in torch share: pooling, and the quick way on a CPU."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from textkiln._support.devices import side_by_side
from textkiln.encoders.base import Batch, WindowEncoder
from textkiln.encoders.inference import Network
from textkiln.encoders.pooling import Pooling, span_tokens


class PooledEncoder(WindowEncoder):
    pooling: Pooling
    approximate = False  # Allow bf16 on a CPU and in `embed`, where vectors are not kept.

    def pool(self, states: Tensor, ids: Tensor, kept: Tensor) -> Tensor:
        """From padded states and tokens, and 1 or 0 for each token."""
        if self.tokens.prompt and not self.pooling.include_prompt:
            kept = kept * (kept.cumsum(dim=1) > self.tokens.opening)
        whole = self.pooling(states.float(), kept)
        if self.tokens.separator is None or not self.spec.reads_span or self.spec.hypothesis:
            return whole
        span = self.pooling(states.float(), span_tokens(ids, kept, self.tokens.separator))
        return functional.normalize(whole + span, dim=1)

    def run_on(self, network: Network, batches: list[Batch], layers: int) -> Iterable[np.ndarray]:
        """With `layers`, a vector after each of so many, from the last one down."""

        @torch.inference_mode()
        def vectors(windows: Batch) -> np.ndarray:
            found = [
                torch.stack([self.pool(own, ids, torch.ones(ids.shape)) for own in states], dim=1)
                for ids, states in network(windows, self.tokens.separator, max(layers, 1))
            ]
            return torch.cat(found).numpy()[:, slice(None) if layers else 0]

        return side_by_side(vectors, batches)

    def share_cores(self, lanes: int) -> Callable[[], None]:
        return partial(torch.set_num_threads, max(1, torch.get_num_threads() // lanes))
