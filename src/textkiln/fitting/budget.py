"""How large an encoder, and how much fine-tuning, a fit can afford.

Work is counted in multiplications and not timed, so that a seed gives one model on a busy machine.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting.rows import Rows
from textkiln.fitting.split import SAMPLE_ROWS
from textkiln.model.recipe import Recipe

# With the choice of encoder, the first is just under half an hour on two cores without bf16.
_CPU, _GPU = 6e13, 6e15
_TRAINING = 3.5  # times the work of embedding a text
_FEWEST_EPOCHS = 2
_MEASURED_TEXTS = 300
_LONG = 48  # tokens in a usual text
_CLASSES_FOR_FGM = 10  # With many classes, which are topics or intents, it gains nothing.


@dataclass(frozen=True)
class Budget:
    rows: Rows
    work: float  # for each token of a usual text
    generous: bool  # whether the fit is to use base-size encoders, as far as it can afford them
    long: bool  # the texts

    @classmethod
    def of(cls, rows: Rows, encoder: TransformerEncoder) -> Self:
        """The `encoder` counts the tokens, and is on the fit's device."""
        texts, preset, gpu = (
            rows.texts + rows.pool,
            rows.recipe.preset,
            encoder.device.type == "cuda",
        )
        some = texts[:: 1 + len(texts) // _MEASURED_TEXTS]
        tokens = np.mean([sum(map(len, windows)) for windows in encoder.windows_of(some)])
        generous = preset == "thorough" or (gpu and preset == "standard")
        return cls(rows, (_GPU if gpu else _CPU) / float(tokens), generous, bool(tokens >= _LONG))

    @property
    def sparing(self) -> bool:
        """Whether to try fine-tuning only roughly before the run that counts."""
        return self.long and not self.generous

    @property
    def recipe(self) -> Recipe:
        """With the adversary that the preset chooses, where the user has not."""
        own = self.rows.recipe
        if own.adversary != "auto":
            return own
        pays = len(self.rows.task.labels) <= _CLASSES_FOR_FGM or own.preset == "thorough"
        return replace(own, adversary="fgm" if pays else "none")

    @property
    def most_weights(self) -> float:
        """In the encoders that a fit may use together."""
        count = len(self.rows.learnt) + len(self.rows.pool)
        return self.work / (self._embedded + self._per_epoch(count) * self._fewest_epochs(count))

    def epochs(self, weights: int, count: int) -> float:
        """The preset's over that many texts, or fewer if such an encoder cannot afford them."""
        affordable = (self.work / weights - self._embedded) / self._per_epoch(count)
        wanted = self.rows.recipe.epochs_for(count)
        if self.rows.recipe.preset != "thorough":
            return wanted
        return min(wanted, max(round(affordable, 1), self._fewest_epochs(count)))

    def _fewest_epochs(self, count: int) -> float:
        recipe = self.rows.recipe
        usual = replace(recipe, preset="standard").epochs_for(count)
        return min(usual, _FEWEST_EPOCHS) if recipe.epochs is None else usual

    @property
    def _embedded(self) -> int:
        """All texts before and after fine-tuning, and a sample for each of its trials."""
        count = len(self.rows.texts) + len(self.rows.pool)
        return 2 * count + 4 * min(count, SAMPLE_ROWS)

    def _per_epoch(self, count: int) -> float:
        """A small table is learnt in trials first."""
        return _TRAINING * count * (2 if count <= SAMPLE_ROWS else 1)
