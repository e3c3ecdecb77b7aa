"""`TextClassifier`: the classifier under scikit-learn's conventions."""

import os
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from textkiln.classifier.folder import load_model, save_model
from textkiln.classifier.model import Model
from textkiln.classifier.recipe import AdversaryName, MetricLoss, Preset, Recipe, SamplerName
from textkiln.errors import require
from textkiln.perturb.resources import Resources
from textkiln.progress import reporting
from textkiln.storage import native


class TextClassifier(ClassifierMixin, BaseEstimator):
    """A fine-tuned sentence encoder with a calibrated head.

    Args:
        preset: "fast" keeps the encoder frozen, "standard" fine-tunes it, and "thorough" does so
            for longer.
        model: A Hugging Face encoder's name or folder. By default one that suits the texts.
        sampler: "pk" for class-balanced batches, or "random".
        adversary: "fgm", "pgd", "freelb" or "none".
        epochs: Passes over the data. By default the preset chooses them from the number of rows.
        seed: The same seed gives the same model on one CPU.
        batch_size: Rows in a batch.
        lr: The encoder's peak learning rate. By default it follows from the encoder's width.
        epsilon: The norm of the adversary's change to each text.
        metric_loss: "triplet" or "supcon", added to cross-entropy; or "none".
        augment: Perturbations to train on, separated by commas; or "none".
        repair: Correct misspelt words before predicting.
        balance: How much to favour classes with few rows; 0 does not.
        max_length: Tokens of each text that the encoder reads.
        threshold: The confidence below which `predict` gives None.
        annotator: The spaCy pipeline or Stanza package for perturbations that change words.
        synonyms: A list of synonyms, or WordNet's folder, for those too.
        device: auto, cpu, cuda or mps.
        verbose: Show messages and progress on standard error.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        trained_on_: The perturbations that the encoder was fine-tuned on.

    Example:
        >>> texts = ["I was charged twice", "My bill is wrong", "I cannot log in", "Lost password"]
        >>> classifier = TextClassifier("fast").fit(texts, ["billing", "billing", "login", "login"])
        >>> classifier.predict(["I was charged twice today"]).tolist()
        ['billing']
    """

    def __init__(
        self,
        preset: Preset = Recipe.preset,
        *,
        model: str | os.PathLike[str] | None = Recipe.model,
        sampler: SamplerName = Recipe.sampler,
        adversary: AdversaryName = Recipe.adversary,
        epochs: float | None = Recipe.epochs,
        seed: int = Recipe.seed,
        batch_size: int = Recipe.batch_size,
        lr: float | None = Recipe.lr,
        epsilon: float = Recipe.epsilon,
        metric_loss: MetricLoss = Recipe.metric_loss,
        augment: str = Recipe.augment,
        repair: bool = Recipe.repair,
        balance: float = Recipe.balance,
        max_length: int = Recipe.max_length,
        threshold: float = Recipe.threshold,
        annotator: str | None = None,
        synonyms: str | None = None,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.preset = preset
        self.model = model
        self.sampler = sampler
        self.adversary = adversary
        self.epochs = epochs
        self.seed = seed
        self.batch_size = batch_size
        self.lr = lr
        self.epsilon = epsilon
        self.metric_loss = metric_loss
        self.augment = augment
        self.repair = repair
        self.balance = balance
        self.max_length = max_length
        self.threshold = threshold
        self.annotator = annotator
        self.synonyms = synonyms
        self.device = device
        self.verbose = verbose

    def fit(
        self, texts: Iterable[str], labels: Iterable[Any], *, unlabelled: Iterable[str] = ()
    ) -> Self:
        """Train on one label a text. Labels are all strings or all numbers.

        `unlabelled` are more texts of the same classes, to learn from by self-training.
        """
        from textkiln.classifier.fit import fit_model

        settings = {field.name: native(getattr(self, field.name)) for field in fields(Recipe)}
        settings["model"] = self.model and os.fspath(self.model)
        recipe = Recipe(**settings)
        texts, labels = _text_list(texts), _label_list(labels)
        require(texts, "There are no texts to train on.")
        require(len(texts) == len(labels), f"Got {len(texts)} texts but {len(labels)} labels.")
        with reporting(self.verbose):
            resources = Resources(self.annotator, self.synonyms)
            pool = _text_list(unlabelled)
            return self._adopt(fit_model(texts, labels, recipe, self.device, None, resources, pool))

    def predict_proba(self, texts: Iterable[str]) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        with reporting(self.verbose):
            return self._fitted().probabilities(_text_list(texts), self.repair, "Predicting")

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        """The likeliest labels, with None where the confidence is below `threshold`."""
        labels = self._fitted().decide(self.predict_proba(texts), self.threshold)
        return np.array(labels, object if self.threshold else self.classes_.dtype)

    def score(
        self, texts: Iterable[str], labels: Iterable[Any], sample_weight: Any = None
    ) -> float:
        """Accuracy. An abstention counts as wrong."""
        pairs = zip(self.predict(texts), _label_list(labels), strict=True)
        return float(np.average([guess == label for guess, label in pairs], weights=sample_weight))

    def embed(self, texts: Iterable[str]) -> np.ndarray:
        """The fine-tuned encoder's unit vector for each text."""
        model, texts = self._fitted(), _text_list(texts)
        with reporting(self.verbose):
            return model.encoder.embed(model.repaired(texts) if self.repair else texts, "Embedding")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model folder, replacing only an empty folder or an earlier model."""
        model = self._fitted()
        recipe = replace(model.recipe, threshold=native(self.threshold), repair=self.repair)
        words = model.word_counts if self.repair else {}
        save_model(replace(model, recipe=recipe, word_counts=words), Path(folder))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "auto") -> Self:
        model = load_model(Path(folder), device)
        return cls(**asdict(model.recipe), device=device)._adopt(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self.trained_on_ = model.trained_on
        self.classes_ = np.array(model.labels, object if isinstance(model.labels[0], str) else None)
        return self

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model


def _text_list(texts: Iterable[str]) -> list[str]:
    require(
        not isinstance(texts, str) and getattr(texts, "ndim", 1) == 1,
        "Pass a list or a single column of texts; for one text, [text].",
    )
    texts = list(texts)
    for row, text in enumerate(texts):
        require(
            isinstance(text, str), f"Text {row} is of type {type(text).__name__}, not a string."
        )
    # Half of a surrogate pair, as JSON can deliver, would stop the tokenizer.
    return [text.encode(errors="replace").decode() for text in texts]


def _label_list(labels: Iterable[Any]) -> list[Any]:
    values = [native(label) for label in labels]
    require(
        all(isinstance(label, str) for label in values)
        or all(isinstance(label, int | float) and label == label for label in values),
        "Labels must be all strings or all numbers, one a text, with none missing.",
    )
    return values
