"""The heads on a frozen encoder: what a site sums, and what the total is solved to.

A head travels and is checkpointed as named arrays, and `frozen_model` reads them back.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from textkiln.encoders.base import Encoder
from textkiln.federated.logistic import HeadRounds
from textkiln.federated.privacy.rows import RowPrivacy, clipped
from textkiln.federated.summary import Ridge, Summary
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.weights import Weights
from textkiln.fitting.class_names import name_examples
from textkiln.heads.fit import class_targets
from textkiln.heads.head import Head, Term
from textkiln.heads.terms.linear import Offset, Projection
from textkiln.heads.terms.waves import LINEAR_SHARE
from textkiln.model.model import Model
from textkiln.model.sentences import usual_length_in
from textkiln.tasks.links import Sigmoid, Softmax

# Sums cannot show which rows are misjudged. These follow held-out rows of several data sets.
_TEMPERATURE = 0.55
_LABEL_TEMPERATURE, _LABEL_CENTRE = 0.068, 0.4


def summarize(
    plan: TextPlan,
    texts: Sequence[str],
    embeddings: np.ndarray,
    labels: Sequence[Any],
    sharers: int = 1,
) -> Summary:
    """A private summary has every label of the run: which ones a site has is not to show."""
    features = plan.features(embeddings.shape[1])
    if not plan.protects_rows:
        return features.summarize(texts, embeddings, labels)
    summary = Summary.of([(clipped(features(texts, embeddings), LINEAR_SHARE), labels)])
    return _row_privacy(plan).protect(summary.over(plan.labels), sharers)


def ridge_head(plan: TextPlan, ridge: Ridge, histogram: np.ndarray, balance: float) -> Weights:
    if plan.label_task.several:
        weights, temperature = ridge.weights, _LABEL_TEMPERATURE
    else:
        weights = ridge.weights * class_targets(ridge.counts, balance)
        temperature = _TEMPERATURE * math.sqrt(ridge.error) / math.log(len(ridge.labels) + 1)
    span = usual_length_in(histogram) if plan.recipe.windows > 1 else None
    arrays = {"weights": weights.astype(np.float32), "temperature": np.array(temperature)}
    return arrays | ({"span": np.array(span)} if span else {})


def private_head(plan: TextPlan, total: Summary, noises: float, encoder: Encoder) -> Weights:
    found = _row_privacy(plan).solve(total, noises, name_vectors(plan, encoder))
    arrays = {"weights": found.weights.astype(np.float32), "bias": found.bias.astype(np.float32)}
    return arrays | {"temperature": np.array(1.0)}


def name_vectors(plan: TextPlan, encoder: Encoder) -> np.ndarray:
    """Labels are public, and their names hint at where their classes lie. Some say nothing."""
    names = name_examples(plan.labels, {}, encoder)
    return names.targets.T @ names.embeddings


def read_head(plan: TextPlan, arrays: Weights, width: int) -> Head:
    weights = arrays["weights"]
    if plan.head_steps:
        link = Softmax(HeadRounds.of(plan, width).temperature)
        return Head([Term(Projection(arrays["basis"]), weights)], link)
    terms, temperature = plan.features(width).terms(weights), arrays["temperature"].item()
    terms += [Term(Offset(), arrays["bias"][None])] if "bias" in arrays else []
    if plan.label_task.several:
        return Head(terms, Sigmoid(temperature, _LABEL_CENTRE))
    return Head(terms, Softmax(temperature))


def frozen_model(plan: TextPlan, arrays: Weights, encoder: Encoder) -> Model:
    span = int(arrays["span"].item()) if "span" in arrays else None
    return plan.classifier(encoder, read_head(plan, arrays, encoder.width), span)


def _row_privacy(plan: TextPlan) -> RowPrivacy:
    return RowPrivacy(plan.privacy.epsilon or 0, plan.privacy.delta, LINEAR_SHARE)
