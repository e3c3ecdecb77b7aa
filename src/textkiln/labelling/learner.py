"""`ActiveLearner`: says which texts are most worth labelling next."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from textkiln._support.progress import reporting
from textkiln._support.storage import native
from textkiln.data.arguments import (
    Classes,
    Source,
    Texts,
    described,
    encoder_names,
    read_labels,
    text_list,
)
from textkiln.encoders.loading import load_frozen
from textkiln.errors import require
from textkiln.labelling.pool import Pool, text_id
from textkiln.labelling.quick_model import QuickModel, Taught
from textkiln.model.recipe import Recipe
from textkiln.tasks.kinds import task_for


class ActiveLearner:
    """Suggests texts that are both uncertain and varied, and learns from their labels.

    Args:
        texts: The pool, of up to 1,000,000. It is embedded once, here.
        classes: The names known so far, or a dict of names and descriptions.
        model: A Hugging Face encoder's name or folder. By default it follows from the language.
        multi_label: Each text has a list of labels, which may be empty.
        seed: Of the draw of candidates from a large pool.
        device: auto, cpu, cuda or mps.
        verbose: Show messages and progress on standard error.

    Attributes:
        classes: Each class so far, with its description.
        labels: Each label that was taught, by its position in `texts`.

    Examples:
        >>> texts = ["I was charged twice", "My bill is wrong", "I cannot log in", "Lost password"]
        >>> learner = ActiveLearner(texts, ["billing", "login"])
        >>> rows = learner.suggest(2)
        >>> learner.teach(rows, ["billing" if row < 2 else "login" for row in rows])
        >>> sorted(rows + learner.suggest(10))
        [0, 1, 2, 3]
    """

    __module__ = "textkiln"

    def __init__(
        self,
        texts: Texts,
        classes: Classes = (),
        *,
        model: Source | Sequence[Source] | None = None,
        multi_label: bool = False,
        seed: int = 0,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self._texts = text_list(texts, pool=True)
        recipe = Recipe(model=encoder_names(model), seed=seed)
        self._task, self._seed = task_for(multi_label), recipe.seed
        self.classes, self._pool = described(classes), Pool(self._texts)
        self.labels: dict[int, Any] = {}
        self._taken: dict[str, str] = {}  # the texts suggested or taught, by id
        require(self._pool.texts, "There are no texts to choose from.")
        with reporting(verbose):
            specs = self._pool.encoders(recipe, len(self.classes))
            self._encoder = load_frozen(specs, device)
            self._encoder.remember(self._pool.texts.values(), "Embedding")

    def suggest(self, count: int) -> list[int]:
        """Positions in `texts`, the most useful first; fewer than `count` once the pool runs out.

        No text is suggested twice, nor one that was taught, nor a duplicate of either.
        """
        require(isinstance(count, Integral) and count >= 0, f"count is {count!r}. Use 0 or more.")
        labels = [(self._texts[row], label) for row, label in self.labels.items()]
        task, taken = replace(self._task, labels=list(self.classes)), self._taken
        model = QuickModel.fit(self._encoder, Taught(task, labels, self.classes))
        picks = self._pool.suggest(self._encoder, model, taken, taken.values(), count, self._seed)
        taken.update((key, self._pool.texts[key]) for key in picks)
        return [self._pool.rows[key] for key in picks]

    def teach(self, rows: Iterable[int], labels: Iterable[Any]) -> None:
        """Learn any rows' labels. A new label adds a class, and a row's last label counts."""
        rows = list(map(native, rows))
        labels, columns = read_labels(labels, self._task.several)
        require(not columns, "Give each text a list of its labels, and not a row of 0 and 1.")
        require(len(rows) == len(labels), f"Got {len(rows)} rows but {len(labels)} labels.")
        for row in rows:
            require(
                type(row) is int and 0 <= row < len(self._texts),
                f"{row!r} is no position in the {len(self._texts):,} texts.",
            )
        self.add_classes([name for own in labels for name in self._task.listed(own)])
        self.labels.update(zip(rows, labels, strict=True))
        self._taken.update((text_id(self._texts[row]), self._texts[row]) for row in rows)

    def add_classes(self, classes: Classes) -> None:
        """Names, or a dict of names and descriptions. They need no labelled text."""
        new = {
            name: text or self.classes.get(name, "") for name, text in described(classes).items()
        }
        self.classes = described(self.classes | new)
