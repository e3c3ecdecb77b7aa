"""`TextClassifier`: the classifier under scikit-learn's conventions."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from textkiln._support.hub_models import model_place
from textkiln._support.inputs import require_not_input
from textkiln._support.progress import reporting
from textkiln._support.storage import native
from textkiln.data.arguments import (
    Classes,
    Source,
    Texts,
    encoder_names,
    read_labels,
    rows_with_text,
    text_list,
)
from textkiln.data.frames import column_names
from textkiln.data.tables.names import listed
from textkiln.errors import require
from textkiln.model.explain import weigh_words
from textkiln.model.folder import from_bytes, load_model, save_model, to_bytes
from textkiln.model.model import Model
from textkiln.model.recipe import AdversaryChoice, MetricLoss, Preset, Recipe, SamplerName
from textkiln.model.vocabulary import Spelling
from textkiln.perturb.resources import Resources

_NOT_PICKLED = ("_model", "_home", "_sources")
_USUAL_NAMES = {"X": "texts", "y": "labels"}
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _also_x_and_y(method: _Method) -> _Method:
    @wraps(method)
    def renaming(*arguments: Any, **named: Any) -> Any:
        usual = {own: named.pop(name) for name, own in _USUAL_NAMES.items() if name in named}
        return method(*arguments, **named, **usual)

    return cast(_Method, renaming)


class TextClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A fine-tuned sentence encoder with a calibrated head.

    Where a method takes `texts` and `labels`, it also takes them by scikit-learn's names, `X` and
    `y`. The texts may be a data frame, whose columns are then found by name in later frames.

    Args:
        preset: "fast" keeps the encoder frozen, "standard" fine-tunes it, and "thorough" tries
            larger encoders too, for up to half an hour on two cores.
        model: A Hugging Face encoder's name or folder, or a list for the data to choose from. By
            default it chooses among a few that suit the texts' language.
        sampler: "pk" for class-balanced batches, or "random".
        adversary: "fgm", "pgd", "freelb", "awp" or "none". "auto" is "fgm" where that can pay.
        epochs: Passes over the data. By default the preset chooses them from the number of rows.
        seed: The same seed gives the same model on one CPU.
        batch_size: Rows in a batch.
        lr: The encoder's peak learning rate. By default it follows from the encoder's width.
        epsilon: The norm of the adversary's change to each text, relative to what it changes.
        metric_loss: "triplet" or "supcon", added to cross-entropy; or "none".
        augment: Perturbations to train on, separated by commas; or "none".
        repair: Correct misspelt words before predicting.
        balance: How much to favour classes with few rows; 0 does not.
        max_length: Tokens that the encoder reads at once.
        threshold: The confidence below which `predict` gives None, or leaves a label out.
        windows: The most stretches of `max_length` tokens to read of one text.
        multi_label: Each text has a list of labels, which may be empty.
        precision: Choose the threshold at which this share of the answers is right.
        other: A label for one more class, of the texts that fit no class. It needs no rows.
        random_state: scikit-learn's name for `seed`, whose place it takes unless it is None.
        annotator: The spaCy pipeline or Stanza package for perturbations that change words.
        synonyms: A list of synonyms, or WordNet's folder, for those too.
        device: auto, cpu, cuda or mps.
        verbose: Show messages and progress on standard error.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        estimate_: Scores on held-out training rows: accuracy, its interval, macro-F1 and more.
        distillation_: For a student, how it compares with its teacher on held-out texts.
        encoder_: The name of the encoder that was used.
        feature_names_in_: The columns that it reads, if they had names.
        changes_: After `update`, the classes that came and went, and how many answers changed.
        threshold_: The threshold in use, whether given or chosen.
        trained_on_: The perturbations that the encoder was fine-tuned on.

    Examples:
        >>> texts = ["I was charged twice", "My bill is wrong", "I cannot log in", "Lost password"]
        >>> classifier = TextClassifier("fast").fit(texts, ["billing", "billing", "login", "login"])
        >>> classifier.predict(["I was charged twice"]).tolist()
        ['billing']
    """

    __module__ = "textkiln"  # so that a pickle names no module that may move

    def __init__(
        self,
        preset: Preset = Recipe.preset,
        *,
        model: Source | Sequence[Source] | None = None,
        sampler: SamplerName = Recipe.sampler,
        adversary: AdversaryChoice = Recipe.adversary,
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
        windows: int = Recipe.windows,
        multi_label: bool = Recipe.multi_label,
        precision: float | None = Recipe.precision,
        other: Any = Recipe.other,
        random_state: int | np.random.RandomState | None = None,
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
        self.windows = windows
        self.multi_label = multi_label
        self.precision = precision
        self.other = other
        self.random_state = random_state
        self.annotator = annotator
        self.synonyms = synonyms
        self.device = device
        self.verbose = verbose

    @_also_x_and_y
    def fit(
        self,
        texts: Texts = (),
        labels: Iterable[Any] = (),
        sample_weight: Iterable[float] | None = None,
        *,
        unlabelled: Texts = (),
        classes: Classes = (),
        groups: Iterable[Hashable] | None = None,
        times: Iterable[Any] | None = None,
        validation: tuple[Texts, Iterable[Any]] | None = None,
    ) -> Self:
        """Train on labels that are all strings or all numbers.

        A text is a string, or a row of several, such as `(claim, evidence)`.

        With `multi_label` they are a list for each text, or a matrix of 0 and 1 with a column for
        each label; `predict` answers in the same form.

        `sample_weight` says how much each row counts, in learning and in the estimate.

        `unlabelled` are more texts of the same classes, to learn from by self-training.

        `classes` are names, or a dict of names and descriptions. They need no rows: with no texts
        at all the model is made from them alone, and its `estimate_` is None.

        The estimate holds rows with the same one of `groups` out together. With `times` it scores
        the latest rows. With `validation` it scores those texts and labels, which are not learnt.
        """
        from textkiln.fitting.fit import fit_model
        from textkiln.fitting.given import as_material

        recipe, names = self._recipe(), column_names(texts)
        further = (sample_weight, unlabelled, classes, groups, times, validation)
        with reporting(self.verbose):
            material, matrix_columns = as_material(recipe, names, texts, labels, *further)
            resources = Resources(self.annotator, self.synonyms)
            model = fit_model(material, recipe, self.device, None, resources)
        text_column = names[0] if len(names) == 1 else names or None
        columns = {"matrix_columns": matrix_columns, "text_column": text_column}
        sources = [Path(name).absolute() for name in recipe.model or ()]
        return self._adopt(model.with_columns(columns), sources=sources)

    @_also_x_and_y
    def update(self, texts: Texts, labels: Iterable[Any], **options: Any) -> Self:
        """A new classifier with this one's encoder and settings, and a head for these rows.

        Give all the rows, and not only the new ones. The `options` are those of `fit`.
        """
        from textkiln.fitting.fit import fit_model
        from textkiln.fitting.given import as_material
        from textkiln.fitting.update import Update

        earlier = self._as_set()
        recipe = replace(self._recipe(), model=earlier.recipe.model, epochs=0)
        with reporting(self.verbose):
            material, matrix_columns = as_material(recipe, self._names, texts, labels, **options)
            update = Update.of(earlier, material, recipe)
            model = fit_model(material, recipe, self.device, inherited=update.inherited)
            model = replace(model, columns=replace(earlier.columns, matrix_columns=matrix_columns))
            new = type(self)(**self.get_params())._adopt(model, self._home, self._sources)
            new.changes_ = update.changes(model)
        return new

    @_also_x_and_y
    def predict_proba(self, texts: Texts) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`.

        An empty text has them too, since tools that explain a model by deleting words need them.
        """
        return self._probabilities(texts)[:, self._columns]

    @_also_x_and_y
    def predict(self, texts: Texts) -> Any:
        """The likeliest labels, with None for an empty text or a confidence below the threshold."""
        model, labels = self._fitted(), self._decide(texts)
        if model.columns.matrix_columns:
            return model.task.matrix(labels)[:, self._columns].astype(int)
        if model.task.several:
            return labels
        return np.array(
            labels, object if self.threshold_ or None in labels else self.classes_.dtype
        )

    @_also_x_and_y
    def score(self, texts: Texts, labels: Iterable[Any], sample_weight: Any = None) -> float:
        """Accuracy, of whole sets if texts have several labels. An abstention counts as wrong.

        Rows with an empty text are left out.
        """
        texts, truth = self._texts(texts), self._label_rows(labels)
        rows, guesses = rows_with_text(texts, truth), self._decide(texts)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(np.average([guesses[row] == truth[row] for row in rows], weights=weights))

    def embed(self, texts: Texts) -> np.ndarray:
        """The fine-tuned encoder's unit vector for each text."""
        model, texts = self._fitted(), self._texts(texts)
        with reporting(self.verbose):
            return model.encoder.embed(model.repaired(texts) if self.repair else texts, "Embedding")

    def transform(self, X: Texts) -> np.ndarray:
        """The same as `embed`, as a step of a pipeline."""
        return self.embed(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        width = self._fitted().encoder.width
        return np.array([f"textclassifier{number}" for number in range(width)], object)

    def explain(self, texts: Texts, words: int = 5) -> list[list[tuple[str, float]]]:
        """For each text, up to `words` words that weigh most for its prediction, the most first.

        Each comes with the confidence that the prediction loses when the word is deleted.
        """
        require(words > 0, f"words is {words}. Use 1 or more.")
        return weigh_words(self._as_set(), self._texts(texts), words, self.repair)

    def distill(
        self,
        texts: Texts,
        labels: Iterable[Any] | None = None,
        *,
        unlabelled: Texts = (),
        escalate: float = 0.0,
    ) -> Self:
        """A new classifier: a small student of this one, which predicts far faster.

        It learns this one's answers on `texts` and `unlabelled`, and any `labels` of the former.
        With `escalate` it keeps this one, for that share of the texts: those it is least sure of.
        Its `distillation_` says how well the two agree on held-out texts.
        """
        from textkiln.fitting.distillation.distill import distill

        model, own, pool = self._as_set(), self._texts(texts), self._texts(unlabelled, pool=True)
        if labels is None:
            own, rows, pool = [], [], own + pool
        else:
            rows = self._label_rows(labels)
            require(len(own) == len(rows), f"Got {len(own)} texts but {len(rows)} labels.")
        with reporting(self.verbose):
            student, _ = distill(model, own, rows, pool, escalate, self._seed())
        sources = [*self._sources, *filter(None, [self._home])]
        return type(self)(**self.get_params())._adopt(student, sources=sources)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model folder, replacing only an empty folder or an earlier model.

        It never replaces the encoder's folder that this was fitted from, nor a student's teacher.
        """
        model, out, home = self._as_set(), Path(folder), self._home
        is_home = home and home.exists() and out.exists() and home.samefile(out)
        require_not_input(out, [*self._sources, *([home] if home and not is_home else [])])
        save_model(model, out)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "auto") -> Self:
        """Read a model, a student or an export: from a folder, or from the Hub as `owner/name`."""
        model = load_model(place := model_place(Path(folder)), device)
        return cls(**model.recipe.to_json(), device=device)._adopt(model, place.resolve())

    @property
    def threshold_(self) -> float:
        return self.threshold or self._fitted().threshold

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._names:
            raise AttributeError("The texts that it was fitted on had no column names.")
        return np.array(self._names, object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model folder's files, which every later release can read."""
        state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return state | ({"files": to_bytes(self._model)} if hasattr(self, "_model") else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        TextClassifier.__init__(self)  # for settings that the pickle's release lacked
        self.__dict__.update(state)
        if files := self.__dict__.pop("files", None):
            self._adopt(from_bytes(files, self.device))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = self.multi_label
        return tags

    @property
    def _names(self) -> list[str]:
        return listed(self._fitted().columns.text_column)

    def _texts(self, texts: Texts, pool: bool = False) -> list[str]:
        return text_list(texts, pool, self._names)

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return self.random_state.randint(2**31 - 1)
        return native(self.seed if self.random_state is None else self.random_state)

    def _recipe(self) -> Recipe:
        settings = {field.name: native(getattr(self, field.name)) for field in fields(Recipe)}
        settings.update(model=encoder_names(self.model), seed=self._seed())
        return Recipe(**settings)

    def _as_set(self) -> Model:
        """With the settings that may have been changed since fitting."""

        def changed(model: Model) -> Model:
            recipe = replace(model.recipe, threshold=native(self.threshold), repair=self.repair)
            spelling = model.spelling if self.repair else Spelling()
            escalation = model.escalation
            escalation = escalation and replace(escalation, teacher=changed(escalation.teacher))
            return replace(model, recipe=recipe, spelling=spelling, escalation=escalation)

        return changed(self._fitted())

    def _label_rows(self, labels: Iterable[Any]) -> list[Any]:
        rows, columns = read_labels(labels, self._fitted().task.several)
        if columns and not set(columns) & set(self.classes_):
            return [sorted(self.classes_[[columns.index(c) for c in row]]) for row in rows]
        return rows

    def _probabilities(self, texts: Texts) -> np.ndarray:
        with reporting(self.verbose):
            return self._fitted().probabilities(self._texts(texts), self.repair, "Predicting")

    def _decide(self, texts: Texts) -> list[Any]:
        texts = self._texts(texts)
        decided = self._fitted().decide(self._probabilities(texts), self.threshold_)
        return [own if text.strip() else None for text, own in zip(texts, decided, strict=True)]

    def _adopt(self, model: Model, home: Path | None = None, sources: Sequence[Path] = ()) -> Self:
        """`home` is the folder that it was loaded from, and `sources` those it was made from."""
        self._model, self._home, self._sources = model, home, sources
        self.trained_on_, self.encoder_ = model.trained_on, " + ".join(model.recipe.model or ())
        self.estimate_ = model.provenance.get("estimate")
        self.distillation_ = model.provenance.get("distillation")
        # A matrix's columns keep their order, where other labels are sorted.
        names = model.columns.matrix_columns or model.task.classes
        places = {label: place for place, label in enumerate(model.labels)}
        self._columns = [places[name] for name in names]
        self.classes_ = np.array(names, object if isinstance(model.labels[0], str) else None)
        return self

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model
