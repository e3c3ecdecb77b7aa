"""Make a site's random draws follow from a seed, whichever process runs it."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

_KINDS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_DEPTH, _LONGEST_LIST = 5, 50


@contextmanager
def seeded(seed: int, device: torch.device, generators: Iterable[Any] = ()) -> Iterator[None]:
    """Seed torch, numpy, `random` and any further generators, and put their states back after."""
    # Seeding reaches every GPU, so every GPU's state must be put back.
    accelerators = range(torch.get_device_module(device).device_count() * (device.type != "cpu"))
    with ExitStack() as stack:
        kind = device.type if accelerators else "cuda"
        stack.enter_context(torch.random.fork_rng(accelerators, device_type=kind))
        (torch.manual_seed if accelerators else torch.default_generator.manual_seed)(seed)
        for number, own in enumerate([random, np.random, *generators], start=1):
            own_seed = (seed + number) % 2**32
            if isinstance(own, np.random.Generator):
                bits = own.bit_generator
                stack.callback(setattr, bits, "state", bits.state)
                bits.state = type(bits)(own_seed).state
            elif hasattr(own, "setstate"):
                stack.callback(own.setstate, own.getstate())
                own.seed(own_seed)
            else:
                stack.callback(own.set_state, own.get_state())
                (own.manual_seed if isinstance(own, torch.Generator) else own.seed)(own_seed)
        yield


def generators_in(holder: Any, depth: int = _DEPTH) -> list[Any]:
    """Those that a data set or its transforms keep, whose state would differ between workers."""
    if isinstance(holder, _KINDS):
        return [] if isinstance(holder, random.SystemRandom) else [holder]
    if isinstance(holder, list | tuple):
        parts = holder if len(holder) <= _LONGEST_LIST else ()
    else:
        plain = depth and not isinstance(holder, type | type(random))
        parts = list(getattr(holder, "__dict__", {}).values()) if plain else ()
    found = (own for part in parts if depth for own in generators_in(part, depth - 1))
    return list({id(own): own for own in found}.values())
