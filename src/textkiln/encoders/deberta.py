"""Run DeBERTa-v3 as BERT is run: on packed rows, a layer at a time.

transformers' own code takes no mask that parts the texts in a row. It also scores every token
against all 512 relative positions, where a short row has few. The weights stay as they are.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def is_plain_v3(config: Any) -> bool:
    usual = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
    return (
        config.model_type == "deberta-v2"
        and all(getattr(config, name, None) == value for name, value in usual.items())
        and {*(config.pos_att_type or ())} == {"c2p", "p2c"}
        and getattr(config, "position_buckets", 0) > 0
        and not getattr(config, "conv_kernel_size", 0)
    )


def run_like_bert(model: Any) -> None:
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    if "forward" in vars(model):
        return
    encoder, buckets = model.encoder, model.config.position_buckets
    reach = model.config.max_position_embeddings
    distances = torch.arange(-reach, reach + 1)
    places = make_log_bucket_position(distances, buckets, encoder.max_relative_positions).long()
    # A vector for each distance from -reach to reach. Fine-tuning leaves them as they are.
    with torch.no_grad():
        table = encoder.get_rel_embedding()[(places + buckets).clamp(0, 2 * buckets - 1)]
    for name, parameter in encoder.named_parameters():
        parameter.requires_grad_(name.startswith("layer."))
    for layer in encoder.layer:
        layer.register_buffer("distances", table, persistent=False)
        layer.forward = partial(_layer, layer)
    model.forward = partial(_model, model)


def _model(
    model: Any,
    attention_mask: Tensor,
    output_hidden_states: bool = False,
    **inputs: Tensor,
) -> Any:
    from transformers.modeling_outputs import BaseModelOutput

    states = [model.embeddings(**inputs)]
    for layer in model.encoder.layer:
        states = [*(states if output_hidden_states else ()), layer(states[-1], attention_mask)]
    return BaseModelOutput(states[-1], tuple(states))


def _layer(layer: Any, states: Tensor, mask: Tensor) -> Tensor:
    """`mask` is added to the scores."""
    own, (rows, width, _) = layer.attention.self, states.shape
    heads, middle = own.num_attention_heads, len(layer.distances) // 2

    def split(linear: nn.Module, vectors: Tensor) -> Tensor:
        return linear(vectors).unflatten(-1, (heads, -1)).transpose(-2, -3)

    query, key, value = (split(p, states) for p in (own.query_proj, own.key_proj, own.value_proj))
    steps = torch.arange(width, device=states.device)
    # In a packed row, the distances past the table's ends are between two texts, and are masked.
    places = middle - width + torch.arange(2 * width, device=states.device)
    near = layer.distances[places.clamp(0, 2 * middle)]
    index = (steps[:, None] - steps + width).expand(rows, heads, width, width)
    to_position = (query @ split(own.key_proj, near).mT).gather(-1, index)
    from_position = (key @ split(own.query_proj, near).mT).gather(-1, index.mT).mT
    scores = (query @ key.mT + to_position + from_position) * (3 * query.shape[-1]) ** -0.5
    mixed = functional.softmax(scores + mask, dim=-1).to(value.dtype) @ value
    states = layer.attention.output(mixed.transpose(1, 2).flatten(2), states)
    return layer.output(layer.intermediate(states), states)
