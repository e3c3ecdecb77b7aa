"""What DeBERTa-v3 and MPNet make of the distance between two tokens, from their weights alone.

Both have a vector for each near distance, and one for each of ever wider ranges of far ones.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MPNET_EXACT, _MPNET_FARTHEST = 8, 128
_V3 = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}


def is_plain_v3(config: Mapping[str, Any]) -> bool:
    return (
        all(config.get(name) == value for name, value in _V3.items())
        and {*(config.get("pos_att_type") or ())} == {"c2p", "p2c"}
        and config.get("position_buckets", 0) > 0
        and not config.get("conv_kernel_size")
    )


def table(config: Mapping[str, Any], weights: Mapping[str, Tensor], reach: int) -> Tensor:
    """A vector for each distance from -reach to reach."""
    distances = torch.arange(-reach, reach + 1)
    if config["model_type"] == "mpnet":
        growth = math.log(_MPNET_FARTHEST / _MPNET_EXACT)
        far = (distances.abs() / _MPNET_EXACT).clamp(min=1).log() / growth * _MPNET_EXACT
        places = distances.abs().clamp(max=_MPNET_EXACT) + far.long().clamp(max=_MPNET_EXACT - 1)
        places += 2 * _MPNET_EXACT * (distances > 0)
        return weights["encoder.relative_attention_bias.weight"][places]
    buckets, vectors = config["position_buckets"], weights["encoder.rel_embeddings.weight"]
    if "encoder.LayerNorm.weight" in weights:
        scale = weights["encoder.LayerNorm.weight"], weights["encoder.LayerNorm.bias"]
        vectors = functional.layer_norm(vectors, scale[0].shape, *scale, config["layer_norm_eps"])
    exact, farthest = buckets // 2, config.get("max_relative_positions", 0)
    farthest = farthest if farthest > 0 else config["max_position_embeddings"]
    growth = math.log((farthest - 1) / exact)
    far = ((distances.abs() / exact).clamp(min=1).log() / growth * (exact - 1)).ceil().long()
    places = distances.sign() * (distances.abs().clamp(max=exact) + far)
    return vectors[(places + buckets).clamp(0, 2 * buckets - 1)]


def near(table: Tensor, width: int) -> Tensor:
    """Its rows for the distances from -width to width - 1. Any past its ends must be masked."""
    places = len(table) // 2 - width + torch.arange(2 * width, device=table.device)
    return table[places.clamp(0, len(table) - 1)]


def mpnet_scores(near: Tensor) -> Tensor:
    """(heads, width, width), to add to attention's."""
    steps = torch.arange(width := near.shape[0] // 2, device=near.device)
    return near[steps - steps[:, None] + width].permute(2, 0, 1)


def deberta_scores(query: Tensor, key: Tensor, near_keys: Tensor, near_queries: Tensor) -> Tensor:
    """To add to attention's, before those are scaled. All four are split into heads."""
    width = query.shape[-2]
    to_position = _skewed(query @ near_keys.flip(-2).mT, width - 1)
    return to_position + _skewed(key @ near_queries.mT, width).mT


def _skewed(scores: Tensor, start: int) -> Tensor:
    """Half of each row, from `start` in the first and one place earlier in each next.

    Reading them as shorter rows does that with no gather, whose backward pass is slow.
    """
    width = scores.shape[-2]
    flat = scores.flatten(-2).narrow(-1, start, width * (2 * width - 1))
    return flat.unflatten(-1, (width, 2 * width - 1)).narrow(-1, 0, width)
