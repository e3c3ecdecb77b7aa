"""Run DeBERTa-v3 and MPNet as BERT is run: on packed rows, a layer at a time.

Their layers share a table of relative positions, which each is given here. transformers' DeBERTa
also takes no mask that parts the texts in a row, and scores every token against all 512 relative
positions, where a short row has few. The weights stay as they are.
"""

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from textkiln.encoders import distances


def settings_of(model: Any) -> dict[str, Any]:
    """As its config.json has them."""
    return vars(model.config) | {"model_type": model.config.model_type}


def run_like_bert(model: Any) -> bool:
    """Whether it is a model of these kinds."""
    kinds, config = {"deberta-v2": _deberta_layer, "mpnet": _mpnet_layer}, settings_of(model)
    kind = config["model_type"]
    if kind not in kinds or (kind == "deberta-v2" and not distances.is_plain_v3(config)):
        return False
    if "forward" not in vars(model):
        # Fine-tuning leaves it as it is.
        table = distances.table(config, model.state_dict(), config["max_position_embeddings"])
        for name, parameter in model.encoder.named_parameters():
            parameter.requires_grad_(name.startswith("layer."))
        for layer in model.encoder.layer:
            layer.register_buffer("distances", table, persistent=False)
            layer.forward = partial(kinds[kind], layer)
        model.forward = partial(_model, model)
    return True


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
    scores = distances.mpnet_scores(distances.near(layer.distances, states.shape[1]))
    return type(layer).forward(layer, states, mask, scores)[0]


def _deberta_layer(layer: Any, states: Tensor, mask: Tensor) -> Tensor:
    """`mask` is added to the scores."""
    own, near = layer.attention.self, distances.near(layer.distances, states.shape[1])

    def split(linear: nn.Module, vectors: Tensor) -> Tensor:
        return linear(vectors).unflatten(-1, (own.num_attention_heads, -1)).transpose(-2, -3)

    query, key, value = (split(p, states) for p in (own.query_proj, own.key_proj, own.value_proj))
    near_keys, near_queries = split(own.key_proj, near), split(own.query_proj, near)
    by_distance = distances.deberta_scores(query, key, near_keys, near_queries)
    scores = (query @ key.mT + by_distance) * (3 * query.shape[-1]) ** -0.5
    mixed = functional.softmax(scores + mask, dim=-1).to(value.dtype) @ value
    states = layer.attention.output(mixed.transpose(1, 2).flatten(2), states)
    return layer.output(layer.intermediate(states), states)
