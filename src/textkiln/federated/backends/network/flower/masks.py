"""The masks of a secure sum, expanded from their whole seed by ChaCha20.

Flower's own function folds the seed to 32 bits, which a coordinator could search.
"""

import hashlib
import math
from importlib import import_module

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from textkiln.errors import require

_CALLERS = (
    "flwr.client.mod.secure_aggregation.secaggplus_mod",
    "flwr.server.workflow.secure_aggregation.secaggplus_workflow",
)


def expand(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """Uniform integers below `modulus`. Both ends must agree on this: see `records.PROTOCOL`."""
    power_of_two = 1 < modulus < 2**63 and modulus.bit_count() == 1
    require(power_of_two, "The coordinator asked for masks that would not be uniform.")
    # Seeds differ in length, hence the hash. Each masks one message, so the nonce can be fixed.
    stream = Cipher(algorithms.ChaCha20(hashlib.sha256(seed).digest(), bytes(16)), None).encryptor()
    words = (np.frombuffer(stream.update(bytes(8 * math.prod(shape))), "<i8") for shape in shapes)
    return [(own & (modulus - 1)).reshape(shape) for own, shape in zip(words, shapes, strict=True)]


def replace_flowers() -> None:
    for module in map(import_module, _CALLERS):
        require(hasattr(module, "pseudo_rand_gen"), "This Flower is not the one textkiln pins.")
        vars(module)["pseudo_rand_gen"] = expand
