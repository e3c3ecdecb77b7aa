"""Differential privacy: how much noise a promise takes, and the noise itself."""

import math
import os
from functools import cache

import numpy as np
from scipy.special import ndtri

from textkiln.errors import import_extra


@cache
def noise_multiplier(epsilon: float, delta: float, rounds: int = 1, chance: float = 1) -> float:
    """The noise's standard deviation over the sensitivity, for (epsilon, delta) in all.

    In each round, each protected party takes part with this `chance`, independently and in secret.
    """
    accounting = import_extra("dp_accounting", "privacy")
    unsampled = float(accounting.get_sigma_gaussian(epsilon, delta)) * math.sqrt(rounds)
    if chance == 1:
        return unsampled

    def run(multiplier: float) -> object:
        one = accounting.PoissonSampledDpEvent(chance, accounting.GaussianDpEvent(multiplier))
        return accounting.SelfComposedDpEvent(one, rounds)

    def accountant() -> object:
        # It rounds against us, so a coarse grid costs a little accuracy and no privacy.
        return accounting.pld.PLDAccountant(value_discretization_interval=epsilon / 2000)

    near = accounting.LowerEndpointAndGuess(0.1, unsampled)
    if accountant().compose(run(0.1)).get_epsilon(delta) <= epsilon:  # type: ignore[attr-defined]
        return min(0.1, unsampled)
    found = accounting.calibrate_dp_mechanism(accountant, run, epsilon, delta, near, tol=1e-3)
    return min(float(found), unsampled)


def epsilon_for(cost: float, delta: float) -> float:
    """Of Gaussian answers together. Each costs its sensitivity over its noise, squared."""
    accounting = import_extra("dp_accounting", "privacy")
    return float(accounting.get_epsilon_gaussian(cost**-0.5, delta)) if cost else 0.0


def secret_uniform(shape: tuple[int, ...]) -> np.ndarray:
    """From the operating system's entropy: there is no seed to know or guess."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> np.uint64(12)
    return ((bits + 0.5) / 2**52).reshape(shape)


def with_noise(values: np.ndarray, deviation: float | np.ndarray) -> np.ndarray:
    return values + deviation * ndtri(secret_uniform(values.shape))
