"""Solve a head from the total of the sites' summaries."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg

from textkiln.encoders.base import Encoder
from textkiln.federated.factor import Factor
from textkiln.federated.ridge import Fit, best_fit
from textkiln.federated.summary import Summary
from textkiln.federated.tasks.text import calibration
from textkiln.federated.tasks.text.familiarity import ridge_arrays
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.scaling import PENALTIES, Scaling
from textkiln.federated.tasks.text.summaries import Features
from textkiln.federated.weights import Weights
from textkiln.fitting.class_names import name_examples
from textkiln.heads.examples import Examples
from textkiln.heads.fit import NAME_SHARE, ROWS_WORTH_A_NAME, class_targets
from textkiln.model.sentences import usual_length_in

_UNSCALED_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)


def solved_head(
    plan: TextPlan,
    total: Summary,
    encoder: Encoder,
    descriptions: Mapping[str, str],
    balance: float,
) -> Weights:
    """The arrays that travel. Rows of the `other` class are learnt as having no label."""
    task, features = plan.model_task.known, plan.features(encoder.width)
    other_rows, total = total.rows - total.over(task.labels).counts.sum(), total.over(task.labels)
    names = name_examples(task.labels, descriptions, encoder)
    weights, fit = _solve(features, total, names)
    link = calibration.link_for(total.losses, task.several, len(task.labels), fit.error)
    found: dict[str, Any] = {"temperature": link.temperature}
    targets = class_targets(total.counts.clip(min=1), 0 if task.several else balance)
    if not task.several:
        found |= ridge_arrays(total.counts, features.embeddings_in(total.sums), fit.error)
    elif features.constant:  # For honest probabilities, F1 is best at a threshold of half itself.
        found |= {"label_centre": link.centre, "threshold": max((1 - fit.error) / 2, 0.2)}
    if features.constant:  # for `unseen`
        found |= {"targets": targets, "penalty": fit.penalty, "free": fit.free}
    if features.constant and plan.rounds:  # for `FixedHead`
        usual = total.sums.sum(axis=0)[features.dense :] / total.rows
        found["offset"] = np.float32(usual @ weights[features.dense :] * targets)
    if plan.other is not None:
        found["off_topic"] = other_rows / total.rows
    if plan.recipe.windows > 1 and not encoder.reads_pairs:
        found |= {"span": span} if (span := usual_length_in(total.histogram)) else {}
    arrays = {name: np.asarray(value) for name, value in found.items()}
    return arrays | {"weights": (weights * targets).astype(np.float32)}


def _solve(features: Features, summary: Summary, names: Examples) -> tuple[np.ndarray, Fit]:
    """The features' weights."""
    factor = Factor.of(summary)
    if not features.constant:  # Summaries of versions 1 and 2 give the head that they always did.
        rows = factor.features.astype(float)
        fit = best_fit(rows @ rows.T, factor.targets, summary, _UNSCALED_PENALTIES)
        return rows.T @ fit.mixes, fit
    start = _nearness_to_names(features, factor, summary, names)
    names = names[np.flatnonzero(names.targets @ summary.counts < ROWS_WORTH_A_NAME)]
    rows, own = factor.features, len(factor.features)
    if names.texts:
        rows = np.vstack([rows, features(names.texts, names.embeddings)], dtype=np.float32)
    guesses, scaling = rows @ start, Scaling.of(features, factor.features)
    rows = scaling(rows)
    kernel = (rows @ rows.T).astype(float)
    fit = best_fit(kernel[:own, :own], factor.targets, summary, PENALTIES, guesses[:own])
    kernel[np.diag_indices(len(rows))] += fit.penalty
    errors = np.vstack([factor.targets, names.targets]) - fit.guessed * guesses
    mixes = linalg.cho_solve(linalg.cho_factor(kernel), errors)
    return fit.guessed * start + scaling.for_features(rows.T @ mixes), fit


def _nearness_to_names(
    features: Features, factor: Factor, summary: Summary, names: Examples
) -> np.ndarray:
    """The weights of a linear guess from the names alone, with the spread that `train` gives it."""
    weights = np.zeros((features.count, len(summary.labels)))
    if len(names.texts) == len(summary.labels):
        weights[features.linear] = (names.embeddings - names.embeddings.mean(axis=0)).T
        ones = factor.features[:, -1]
        weights[-1] = -(ones @ factor.features @ weights) / (ones @ ones)
        spread = np.sqrt(np.square(factor.features @ weights).mean(axis=1).sum() / summary.rows)
        share = np.clip(summary.counts.mean() / summary.rows, 0, 1)
        weights *= NAME_SHARE * np.sqrt(share * (1 - share)) / max(spread, 1e-6)
    return weights
