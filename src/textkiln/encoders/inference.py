"""BERT and its kin, for predicting on a CPU from their weights alone.

A batch's tokens lie in one list with no padding between texts, so nearly all of the time goes on
large matrix products. Attention needs no mask, as it takes the texts of each length by themselves.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from textkiln.encoders import distances
from textkiln.encoders.base import Batch
from textkiln.encoders.linear import linear
from textkiln.encoders.pooling import in_second_text

# Within a layer: the query, key, value and output, and the norm after them.
_OUTPUT = ("output.dense", "output.LayerNorm")
_BERT = ("self.query", "self.key", "self.value", *_OUTPUT)
_ATTENTION = {
    **dict.fromkeys(("bert", "camembert", "roberta", "xlm-roberta"), _BERT),
    "deberta-v2": ("self.query_proj", "self.key_proj", "self.value_proj", *_OUTPUT),
    "mpnet": ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"),
}
_ROWS = 16  # oneDNN keeps code for each number of rows that it meets, so it is shown few.

Pair = tuple[Tensor, Tensor]  # a weight and a bias


@dataclass(frozen=True)
class Network:
    config: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    layers: list[list[Pair]]
    reach: int  # the most tokens of a text
    dtype: torch.dtype  # of the matrix products

    @staticmethod
    def suits(config: Mapping[str, Any]) -> bool:
        return (
            (kind := config.get("model_type")) in _ATTENTION
            and config.get("hidden_act") == "gelu"
            and config.get("position_embedding_type", "absolute") == "absolute"
            and config.get("embedding_size", config.get("hidden_size")) == config.get("hidden_size")
            and not config.get("is_decoder")
            and (kind != "deberta-v2" or distances.is_plain_v3(config))
        )

    @classmethod
    def of(
        cls,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        reach: int,
        half: bool = False,
    ) -> Self | None:
        """None for any other architecture. In full precision it shares the weights' memory."""
        if not cls.suits(config):
            return None
        kind, dtype = config["model_type"], torch.bfloat16 if half else torch.float32
        parts = [*(f"attention.{own}" for own in _ATTENTION[kind]), "intermediate.dense", *_OUTPUT]

        def pair(name: str) -> Pair:
            own = torch.float32 if name.endswith("Norm") else dtype
            return weights[f"{name}.weight"].to(own), weights[f"{name}.bias"].to(own)

        try:
            count = range(config["num_hidden_layers"])
            layers = [[pair(f"encoder.layer.{n}.{part}") for part in parts] for n in count]
        except KeyError:  # as with adapters
            return None
        return cls(config, weights, layers, reach, dtype)

    def __call__(
        self, windows: Batch, separator: int | None, last: int
    ) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """For each run of equally long windows: its ids, and its states after the `last` layers."""
        groups = [torch.tensor(list(own)) for _, own in groupby(windows, len)]
        sizes = [ids.numel() for ids in groups]
        sizes.append(-sum(sizes) % _ROWS)
        states = torch.cat([self._embedded(ids, separator).flatten(0, 1) for ids in groups])
        scale = [self.weights[f"embeddings.LayerNorm.{part}"] for part in ("weight", "bias")]
        found = [self._norm(functional.pad(states, (0, 0, 0, sizes[-1])), scale)]
        for number, (*projections, output, first, inner, outer, second) in enumerate(self.layers):
            states = found[0].to(self.dtype)
            parts = zip(*(linear(states, *own).split(sizes) for own in projections), strict=True)
            mixed = [self._attention(number, ids, *next(parts)) for ids in groups]
            states = linear(torch.cat([*mixed, next(parts)[0]]), *output).float().add_(found[0])
            states = self._norm(states, first)
            wide = linear(states.to(self.dtype), *inner, gelu=True)
            states = self._norm(linear(wide, *outer).float().add_(states), second)
            found = [states, *found[: last - 1]]
        for ids, *own in zip(groups, *(states.split(sizes) for states in found), strict=False):
            yield ids, [states.unflatten(0, ids.shape) for states in own]

    def _embedded(self, ids: Tensor, separator: int | None) -> Tensor:
        states = functional.embedding(ids, self.weights["embeddings.word_embeddings.weight"])
        if (kinds := self.weights.get("embeddings.token_type_embeddings.weight")) is not None:
            told = separator is not None and len(kinds) > 1
            states += kinds[in_second_text(ids, separator or 0).long() if told else 0]
        if (places := self.weights.get("embeddings.position_embeddings.weight")) is not None:
            states += places[first_position(self.config) :][: ids.shape[1]]
        return states

    def _attention(self, layer: int, ids: Tensor, *parts: Tensor) -> Tensor:
        query, key, value = (self._by_head(own.unflatten(0, ids.shape)) for own in parts)
        scale, scores, width = query.shape[-1] ** -0.5, None, ids.shape[1]
        if self.config["model_type"] == "mpnet":
            scores = distances.mpnet_scores(distances.near(self._distances, width))[None]
        elif self.config["model_type"] == "deberta-v2":
            near = (own[:, self.reach - width : self.reach + width] for own in self._near[layer])
            scores = distances.deberta_scores(query, key, *near).mul_(scale := scale / 3**0.5)
        mixed = functional.scaled_dot_product_attention(query, key, value, scores, scale=scale)
        return mixed.transpose(1, 2).reshape(ids.numel(), -1)

    @cached_property
    def _distances(self) -> Tensor:
        return distances.table(self.config, self.weights, self.reach).to(self.dtype)

    @cached_property
    def _near(self) -> list[list[Tensor]]:
        """For each of DeBERTa's layers, the distances as keys and as queries."""
        return [
            [self._by_head(linear(self._distances, *own)).contiguous() for own in (key, query)]
            for query, key, *_ in self.layers
        ]

    def _by_head(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(-1, (self.config["num_attention_heads"], -1)).transpose(-2, -3)

    def _norm(self, states: Tensor, own: Sequence[Tensor]) -> Tensor:
        weight, bias = own
        return functional.layer_norm(
            states, weight.shape, weight, bias, self.config["layer_norm_eps"]
        )


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa and its kin count from after the padding token's number."""
    fixed = {"bert": 0, "deberta-v2": 0, "mpnet": 2}.get(config["model_type"])
    return config["pad_token_id"] + 1 if fixed is None else fixed
