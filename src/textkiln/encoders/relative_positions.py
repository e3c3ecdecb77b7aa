"""Run DeBERTa-v3 and MPNet as BERT is run: on packed rows, a layer at a time.

Their layers share a table of relative positions, which each is given here. transformers' DeBERTa
also takes no mask that parts the texts in a row, and scores every token against all 512 relative
positions, where a short row has few. The weights stay as they are.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def run_like_bert(model: Any) -> bool:
    """Whether it is a model of these kinds."""
    kinds = {"deberta-v2": (_deberta_table, _deberta_layer), "mpnet": (_mpnet_table, _mpnet_layer)}
    kind = model.config.model_type
    if kind not in kinds or (kind == "deberta-v2" and not _is_plain_v3(model.config)):
        return False
    if "forward" not in vars(model):
        (table_of, forward), reach = kinds[kind], model.config.max_position_embeddings
        # A vector for each distance from -reach to reach. Fine-tuning leaves them as they are.
        table = table_of(model, torch.arange(-reach, reach + 1)).detach()
        for name, parameter in model.encoder.named_parameters():
            parameter.requires_grad_(name.startswith("layer."))
        for layer in model.encoder.layer:
            layer.register_buffer("distances", table, persistent=False)
            layer.forward = partial(forward, layer)
        model.forward = partial(_model, model)
    return True


def _is_plain_v3(config: Any) -> bool:
    usual = {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
    return (
        all(getattr(config, name, None) == value for name, value in usual.items())
        and {*(config.pos_att_type or ())} == {"c2p", "p2c"}
        and getattr(config, "position_buckets", 0) > 0
        and not getattr(config, "conv_kernel_size", 0)
    )


def _deberta_table(model: Any, distances: Tensor) -> Tensor:
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    encoder, buckets = model.encoder, model.config.position_buckets
    places = make_log_bucket_position(distances, buckets, encoder.max_relative_positions).long()
    return encoder.get_rel_embedding()[(places + buckets).clamp(0, 2 * buckets - 1)]


def _mpnet_table(model: Any, distances: Tensor) -> Tensor:
    return model.encoder.relative_attention_bias(model.encoder.relative_position_bucket(distances))


def _model(
    model: Any,
    attention_mask: Tensor,
    output_hidden_states: bool = False,
    **inputs: Tensor,
) -> Any:
    from transformers.modeling_outputs import BaseModelOutput

    if "input_ids" in inputs:  # or MPNet counts positions by the tokens, unlike in a packed row
        inputs["inputs_embeds"] = model.get_input_embeddings()(inputs.pop("input_ids"))
    states = [model.embeddings(**inputs)]
    for layer in model.encoder.layer:
        states = [*(states if output_hidden_states else ()), layer(states[-1], attention_mask)]
    return BaseModelOutput(states[-1], tuple(states))


def _mpnet_layer(layer: Any, states: Tensor, mask: Tensor) -> Tensor:
    steps, middle = torch.arange(states.shape[1], device=states.device), len(layer.distances) // 2
    bias = layer.distances[(steps - steps[:, None] + middle).clamp(0, 2 * middle)]
    return type(layer).forward(layer, states, mask, bias.permute(2, 0, 1))[0]


def _deberta_layer(layer: Any, states: Tensor, mask: Tensor) -> Tensor:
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
