"""A strategy's attributes as JSON and arrays, so that a checkpoint needs no pickle."""

import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from textkiln.errors import InputError
from textkiln.federated.weights import Weights

_LISTS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_DICTS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, list, set, dict)}


def pack(attributes: Mapping[str, Any]) -> tuple[dict[str, Any], Weights]:
    """Functions and paths are left out: they are settings, which a program makes anew."""
    arrays: Weights = {}

    def packed(value: Any) -> Any:
        kind = type(value).__name__
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, torch.Tensor):
            return ["tensor", packed(value.detach().cpu().numpy()), str(value.device)]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            arrays[key := str(len(arrays))] = np.asarray(value)
            return ["array" if isinstance(value, np.ndarray) else "scalar", key]
        if isinstance(value, str):
            return str(value)
        if kind in _LISTS or kind == "deque":
            return [kind, list(map(packed, value)), getattr(value, "maxlen", None)]
        if kind in _DICTS or (
            kind == "defaultdict" and value.default_factory in _FACTORIES.values()
        ):
            factory = getattr(getattr(value, "default_factory", None), "__name__", None)
            return [kind, [[packed(k), packed(v)] for k, v in value.items()], factory]
        if isinstance(value, np.random.Generator):
            return ["generator", packed(value.bit_generator.state)]
        if type(value) is random.Random:
            return ["random", packed(value.getstate())]
        if hasattr(value, "load_state_dict"):
            return ["state", packed(value.state_dict())]
        raise TypeError(kind)

    described = {}
    for name, value in attributes.items():
        if (callable(value) and not hasattr(value, "load_state_dict")) or isinstance(
            value, PurePath
        ):
            continue
        try:
            described[name] = packed(value)
        except TypeError as error:
            raise InputError(
                f"A checkpoint cannot store the strategy's attribute {name!r} ({error}). Keep "
                "state as numbers, strings, arrays and tensors, in lists, sets and dicts; and "
                "what never changes as an attribute of the class."
            ) from error
    return described, arrays


def restore(target: Any, described: Mapping[str, Any], arrays: Weights) -> None:
    def unpacked(value: Any, present: Any = None) -> Any:
        if not isinstance(value, list):
            return value
        kind, content, *more = value
        if kind in ("array", "scalar"):
            return arrays[content] if kind == "array" else arrays[content][()]
        if kind in _LISTS or kind == "deque":
            items = map(unpacked, content)
            return deque(items, *more) if kind == "deque" else _LISTS[kind](items)
        if kind in _DICTS or kind == "defaultdict":
            pairs = {unpacked(key): unpacked(own) for key, own in content}
            return defaultdict(_FACTORIES[more[0]], pairs) if more[0] else _DICTS[kind](pairs)
        if kind == "tensor":
            return torch.from_numpy(unpacked(content)).to(*more)
        state = unpacked(content)
        if kind == "generator":
            present = np.random.Generator(getattr(np.random, state["bit_generator"])())
            present.bit_generator.state = state
        elif kind == "random":
            (present := random.Random()).setstate(state)
        elif present is None:
            raise InputError("To resume, make the strategy's modules and optimisers in __init__.")
        else:
            present.load_state_dict(state)
        return present

    for name, value in described.items():
        setattr(target, name, unpacked(value, getattr(target, name, None)))
