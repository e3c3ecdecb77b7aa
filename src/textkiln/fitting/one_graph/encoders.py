"""An encoder as nodes of a graph, and the tokenizer that feeds it."""

import json

import numpy as np
from onnx import TensorProto
from tokenizers import Tokenizer, normalizers

from textkiln.encoders.base import Encoder
from textkiln.encoders.exported import OnnxEncoder
from textkiln.encoders.static import PAIR_MULTIPLIER, StaticEncoder
from textkiln.encoders.tokens import Tokens
from textkiln.fitting.one_graph.graph import IDS, MASK, Graph

_END = np.iinfo(np.int64).max


def sharing_tokens(encoder: Encoder) -> list[Encoder]:
    """Its members that read the first one's token ids."""
    words = [own.tokens.tokenizer.get_vocab() for own in encoder.members]
    return [own for own, found in zip(encoder.members, words, strict=True) if found == words[0]]


def tokenizer_for(members: list[Encoder]) -> Tokenizer:
    """It needs no settings: it cuts and pads, and reads "[SEP]" in a text as text."""
    tokens, is_student = members[0].tokens, isinstance(members[0], StaticEncoder)
    parts = json.loads(tokens.tokenizer.to_str()) | {"added_tokens": []}
    if is_student:
        parts["post_processor"] = None
    tokenizer = Tokenizer.from_str(json.dumps(parts))
    if tokens.lower_case:
        steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    room = min(own.tokens.max_length - len(_prompt(own.tokens)) for own in members)
    tokenizer.enable_truncation(members[0].reach.characters if is_student else room)
    tokenizer.enable_padding(pad_token=tokenizer.id_to_token(0))
    return tokenizer


def embedding(graph: Graph, encoder: Encoder) -> str:
    if isinstance(encoder, StaticEncoder):
        return _static(graph, encoder)
    assert isinstance(encoder, OnnxEncoder)
    inputs = [IDS, MASK]
    if prompt := _prompt(encoder.tokens):
        at = encoder.tokens.opening - len(prompt)
        inputs = [_inserted(graph, IDS, prompt, at), _inserted(graph, MASK, [1] * len(prompt), at)]
    return graph.inlined(encoder.graph, *inputs)


def _prompt(tokens: Tokens) -> list[int]:
    prompt = tokens.prompt.lower() if tokens.lower_case else tokens.prompt
    return tokens.tokenizer.encode(prompt.rstrip(), add_special_tokens=False).ids


def _inserted(graph: Graph, rows: str, values: list[int], at: int) -> str:
    shape = graph.Concat(graph.Shape(rows, end=1), [len(values)], axis=0)
    before, after = graph.Slice(rows, [0], [at], [1]), graph.Slice(rows, [at], [_END], [1])
    return graph.Concat(before, graph.Expand([values], shape), after, axis=1)


def _static(graph: Graph, encoder: StaticEncoder) -> str:
    """As `Bags` hashes pairs. Signed numbers have the same bits, and more runtimes take them."""
    bags, factor = encoder.bags, np.array(PAIR_MULTIPLIER).view(np.int64)
    before = graph.Slice(_inserted(graph, graph.Add(IDS, 1), [0], 0), [0], [-1], [1])
    hashes = graph.Mul(graph.BitwiseXor(graph.Mul(before, factor), IDS), factor)
    high = graph.BitShift(
        graph.Cast(hashes, to=TensorProto.UINT64), np.uint64(32), direction="RIGHT"
    )
    pairs = graph.Add(
        graph.Mod(graph.Cast(high, to=TensorProto.INT64), bags.pairs), bags.first_pair
    )
    rows = graph.Concat(graph.Gather(bags.rows.astype(np.int64), IDS), pairs, axis=1)
    rows = _inserted(graph, rows, [0], 0)
    scales = graph.floats(_inserted(graph, graph.Concat(MASK, MASK, axis=1), [1], 0))
    if (own := encoder.stored.get("scales")) is not None:
        scales = graph.Mul(scales, graph.Gather(own[:, 0], rows))
    return graph.unit(graph.sum_of_rows(encoder.stored["table"], rows, scales))
