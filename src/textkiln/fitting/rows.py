"""The rows that a fit learns from, and which of them it embeds, scores and holds out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import ne
from typing import Any, Self

import numpy as np

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.splits import Splitter
from textkiln.encoders.base import Encoder
from textkiln.encoders.pairs import as_pair, ways_to_read
from textkiln.encoders.spec import Reading
from textkiln.errors import TrainingError, require
from textkiln.fitting import self_training
from textkiln.fitting.class_names import name_as_text, name_examples
from textkiln.fitting.material import Material
from textkiln.fitting.withholding import without_rare_numbers
from textkiln.heads.examples import Examples
from textkiln.heads.fit import Settings, Solver
from textkiln.model.recipe import Recipe
from textkiln.tasks.base import Task
from textkiln.tasks.kinds import task_for


@dataclass(frozen=True)
class Rows:
    """The user's rows, then names that stand in for classes with none, then validation rows."""

    texts: list[str]  # as they are learnt
    given: list[str]  # the same as the user gave them, by which an earlier checkpoint knows its run
    labels: list[Any]
    stand_ins: range
    pool: list[str]  # unlabelled texts
    task: Task  # A row of the `other` class has none of its labels.
    descriptions: Mapping[Any, str]  # of the classes
    recipe: Recipe
    splitter: Splitter
    readings: list[Reading]  # the ways to read its two columns, besides joined
    changed: int  # texts that lost a rare number

    @classmethod
    def of(cls, material: Material, recipe: Recipe) -> Self:
        classes, validation = material.classes, material.unseen_validation()
        task = task_for(recipe.multi_label, (name for name in classes if name != recipe.other))
        missing = _without_rows(material, recipe.other) if classes and not task.several else {}
        texts, labels = [*material.texts, *missing.values()], [*material.labels, *missing]
        known = [label for label in labels if label != recipe.other]
        enough = recipe.other is None or len(set(known)) > 1
        require(enough, f"`other=` needs two classes besides {recipe.other!r}. Leave it out.")
        task = task.to_learn(known)
        pool = self_training.choose_pool(material.unlabelled, texts + validation.texts, recipe.seed)
        require(not (pool and task.several), "`unlabelled=` needs one label a row. Leave it out.")
        readings = ways_to_read(material.texts)
        excerpts = (lambda own: list(map(as_pair, own))) if readings else recipe.reach.excerpts
        read = excerpts(texts + pool)
        learnt = without_rare_numbers(read)
        changed = sum(map(ne, learnt, read))
        own = learnt[: len(texts)] + excerpts(validation.texts)
        labels += validation.labels
        splitter = material.splitter(own, task.strata(labels), recipe.seed)
        if validation.texts:
            splitter = replace(splitter, fixed=np.arange(len(texts), len(own)))
        stand_ins, pool = range(len(material.texts), len(texts)), learnt[len(texts) :]
        given = texts + validation.texts
        return cls(
            own, given, labels, stand_ins, pool, task, classes, recipe, splitter, readings, changed
        )

    @property
    def learnt(self) -> np.ndarray:
        """The rows that the finished model has learnt: all but the validation rows."""
        return np.arange(self.stand_ins.stop)

    @property
    def validation(self) -> np.ndarray:
        return np.arange(self.stand_ins.stop, len(self.texts))

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.task.matrix(self.labels)

    @cached_property
    def weights(self) -> np.ndarray:
        given = self.splitter.weights
        return np.ones(len(self.texts), np.float32) if given is None else given

    @cached_property
    def solve(self) -> Solver:
        whole = self.recipe.windows > 1
        return Solver(self.task.link, self.recipe.reach.characters if whole else 1000)

    def examples(self, rows: np.ndarray, embeddings: np.ndarray) -> Examples:
        if not np.isfinite(embeddings).all():
            raise TrainingError(
                "The encoder puts out NaN, so no model was made. "
                "Lower the learning rate (`lr=`), or try another encoder."
            )
        texts = [self.texts[row] for row in rows]
        return Examples(texts, embeddings, self.matrix[rows], self.weights[rows])

    def embedded(self, encoder: Encoder, rows: np.ndarray, title: str = "Embedding") -> Examples:
        return self.examples(rows, encoder.embed([self.texts[row] for row in rows], title))

    def names(self, encoder: Encoder) -> Examples:
        return name_examples(self.task.labels, self.descriptions, encoder)

    def loss(
        self, rows: np.ndarray, examples: Examples, names: Examples | None, settings: Settings
    ) -> float:
        """Of held-out scores, over the rows that leave some of their class to learn it from."""
        unseen = self.splitter.scorable(rows)
        groups = self.splitter.together(rows[unseen])
        scores = self.solve(examples, settings, names, unseen, groups)[1]
        places = self.splitter.scored(rows[unseen])
        if len(places := places[self.splitter.learnable(rows)[unseen[places]]]):
            return self.task.link.fitted(scores[places], examples.targets[unseen[places]])[1]
        return 0.0


def _without_rows(material: Material, other: Any) -> dict[Any, str]:
    """The classes that no row has, each with its name as a text to stand in for one."""
    classes, used = material.classes, dict.fromkeys([*material.labels, other])
    if unlisted := [repr(label) for label in used if label not in classes and label != other]:
        log.warning("These labels are not among the classes, and are added: %s.", some(unlisted))
    missing = {name: name_as_text(name, text) for name, text in classes.items() if name not in used}
    mute = [repr(name) for name, text in missing.items() if not text]
    require(not mute, f"These classes need a row or a description: {some(mute)}.")
    if missing:
        log.info("Known by name alone, as they have no row: %s.", some(list(map(repr, missing))))
    return missing
