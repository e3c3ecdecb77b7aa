"""Choose the temperature at which confidences match accuracy on rows the model has not seen."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, log_softmax

_LOG_TEMPERATURES = (np.log(0.005), np.log(2.0))


def fit_temperature(scores: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
    """Return the best temperature and the mean log loss at it."""
    scores = scores.astype(np.float64)
    # As in Platt's targets, a few rows that are all right must not prove certainty.
    doubt = 1 / (len(classes) + 2)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(scores / np.exp(log_temperature), axis=1)
        return -(1 - doubt) * logs[np.arange(len(classes)), classes].mean() - doubt * logs.mean()

    best = minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded")
    return float(np.exp(best.x)), float(best.fun)


def fit_sigmoid(scores: np.ndarray, present: np.ndarray) -> tuple[float, float, float]:
    """For several labels a row: the temperature, the centre, and each row's mean log loss."""
    doubt = 1 / (present.size + 2)
    scores, wanted = scores.astype(np.float64), np.where(present, 1 - doubt, doubt)

    def loss(slope_and_bias: np.ndarray) -> tuple[float, np.ndarray]:
        logits = slope_and_bias[0] * scores + slope_and_bias[1]
        errors = expit(logits) - wanted
        value = ((1 - wanted) * logits - log_expit(logits)).sum()
        return value / len(scores), np.array([(errors * scores).sum(), errors.sum()]) / len(scores)

    slopes = tuple(np.exp(np.negative(_LOG_TEMPERATURES[::-1])))
    best = minimize(loss, [10.0, -5.0], jac=True, bounds=[slopes, (None, None)])
    return float(1 / best.x[0]), float(-best.x[1] / best.x[0]), float(best.fun)


def match_temperature(logits: np.ndarray, wanted: np.ndarray, several: bool) -> float:
    """For a network's logits, which are near to right already, against any probabilities."""

    def loss(log_temperature: float) -> float:
        scaled = logits.astype(np.float64) / np.exp(log_temperature)
        if several:
            return ((1 - wanted * 1.0) * scaled - log_expit(scaled)).sum() + log_temperature**2
        return -(wanted * log_softmax(scaled, axis=1)).sum() + log_temperature**2

    return float(np.exp(minimize_scalar(loss, bounds=(-1.5, 1.5), method="bounded").x))


def temperature_for(scores: np.ndarray, confidence: float) -> float:
    """The temperature at which the mean confidence is the one given."""

    def gap(log_temperature: float) -> float:
        logs = log_softmax(scores.astype(np.float64) / np.exp(log_temperature), axis=1)
        return abs(np.exp(logs.max(axis=1)).mean() - confidence)

    return float(np.exp(minimize_scalar(gap, bounds=_LOG_TEMPERATURES, method="bounded").x))
