"""Differential privacy for each site: clipped updates, and noise on their mean."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from textkiln.federated.messages import Mean, Update
from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.settings import Rounds
from textkiln.federated.weights import Weights, difference


def private_mean(
    replies: Iterable[Update | Mean],
    start: Weights,
    parameters: Collection[str],
    settings: Rounds,
    sites: int,
) -> Weights:
    """Clipped changes and Gaussian noise, over the number of sites expected (McMahan et al. 2018).

    Each site counts once, whatever its rows. Buffers keep their values: noise could make a variance
    negative.
    """
    assert settings.epsilon
    sums = {name: np.zeros(start[name].shape) for name in parameters}
    for reply in replies:
        senders = len(reply.sites) if isinstance(reply, Mean) else 1
        for name, change in clipped_change(reply.weights, start, sums, settings.clip).items():
            sums[name] += senders * change
    promise = (settings.epsilon, settings.delta, settings.rounds, settings.fraction)
    deviation, expected = settings.clip * noise_multiplier(*promise), settings.fraction * sites
    return start | {
        n: start[n] + with_noise(total, deviation) / expected for n, total in sums.items()
    }


def clipped_change(new: Weights, old: Weights, names: Collection[str], clip: float) -> Weights:
    changes = {name: difference(new[name], old[name]) for name in names}
    norm = math.sqrt(sum(float(np.vdot(change, change)) for change in changes.values()))
    return changes if norm <= clip else {name: c * (clip / norm) for name, c in changes.items()}
