"""The settings that a model is made and stored with, and what each preset makes of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

from textkiln._support.storage import chosen
from textkiln.encoders.defaults import spec_for
from textkiln.encoders.reach import CHARACTERS, Reach
from textkiln.encoders.spec import EncoderSpec
from textkiln.errors import require
from textkiln.training.names import AdversaryName, SamplerName

Preset = Literal["fast", "standard", "thorough"]
AdversaryChoice = Literal["auto", AdversaryName]
MetricLoss = Literal["triplet", "supcon", "none"]

_EFFORT = {"fast": 0.0, "standard": 1.0, "thorough": 2.5}
_CHARACTERS_PER_TOKEN = 8  # about twice the usual number


@dataclass(frozen=True)
class Recipe:
    """How to train.

    Parameters
    ----------
    preset
        fast keeps the encoder frozen, and standard fine-tunes it. thorough tries larger encoders
        too, for up to half an hour on two cores.
    model
        A Hugging Face encoder's name or folder. Give several to let the data choose among them;
        by default it chooses among a few that suit the texts' language.
    sampler
        Class-balanced P x K batches, or plain shuffling.
    adversary
        Adversarial training on the input of the layers that are fine-tuned. auto is fgm where
        that can pay: with ten classes or fewer, and in the thorough preset.
    epochs
        Passes over the data. By default the preset chooses them from the number of rows.
    seed
        The same seed gives the same model on one CPU.
    batch_size
        Rows in a batch, on each process.
    lr
        The encoder's peak learning rate. By default it follows from the encoder's width.
    epsilon
        The norm of the adversary's change to each text, relative to the vectors that it changes.
    metric_loss
        A loss added to cross-entropy that pulls each class's embeddings together.
    augment
        Perturbations to train on, separated by commas: typos, multi_typos, spacing,
        case_punctuation, lookalikes, inflections, function_words, synonyms; or none.
    repair
        Leave misspelt words as they are when predicting.
    balance
        How much to favour classes with few rows; 0 does not.
    max_length
        Tokens that the encoder reads at once.
    threshold
        The confidence below which the model abstains, unless predict is given another.
    windows
        The most stretches of `max_length=` tokens to read of one text. In a longer text they are
        spread from its start to its end.
    multi_label
        Each row has any number of labels, or none.
    precision
        Choose the threshold at which this share of the answers is right, such as 0.95.
    other
        A name for one more class, of the texts that fit no class. It needs no rows.
    """

    preset: Preset = "standard"
    model: tuple[str, ...] | None = None
    sampler: SamplerName = "pk"
    adversary: AdversaryChoice = "auto"
    epochs: float | None = None
    seed: int = 0
    batch_size: int = 32
    lr: float | None = None
    epsilon: float = 0.3
    metric_loss: MetricLoss = "none"
    augment: str = "typos"
    repair: bool = True
    balance: float = 1.0
    max_length: int = 128
    threshold: float = 0.0
    windows: int = 16
    multi_label: bool = False
    precision: float | None = None
    other: str | None = None

    def __post_init__(self) -> None:
        choices = {
            "preset": Preset,
            "sampler": SamplerName,
            "adversary": AdversaryChoice,
            "metric_loss": MetricLoss,
        }
        for name, kind in choices.items():
            value, allowed = getattr(self, name), get_args(kind)
            require(value in allowed, f"{name} is {value!r}. Use one of {', '.join(allowed)}.")
        for name, lowest in (("seed", 0), ("batch_size", 2), ("max_length", 8), ("windows", 1)):
            value = getattr(self, name)
            require(
                isinstance(value, Integral) and int(value) >= lowest,
                f"{name} is {value!r}. Use a whole number, {lowest} or more.",
            )
        for name in ("epochs", "lr", "epsilon", "balance"):
            value = getattr(self, name)
            optional = value is None and name in ("epochs", "lr")
            require(optional or _is_amount(value), f"{name} is {value!r}. Use a number, 0 or more.")
        check_threshold(self.threshold)
        require(
            self.precision is None or (_is_amount(self.precision) and 0 < self.precision < 1),
            f"precision is {self.precision!r}. Use a fraction below 1, such as 0.95.",
        )
        require(str(self.other).strip(), "`other=` needs a name, such as none.")
        require(
            self.other is None or not self.multi_label,
            "With `multi_label=True` a text that fits no class gets no label. Leave out `other=`.",
        )
        require(
            self.preset != "fast" or not self.epochs,
            "The fast preset does not fine-tune. Leave out epochs, or use the standard preset.",
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        model = stored["model"]
        names = (model,) if isinstance(model, str) else model and tuple(model)
        return replace(cls(**stored), model=names)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | (
            {"model": self.model[0]} if self.model and not self.model[1:] else {}
        )

    def for_fingerprint(self) -> dict[str, Any]:
        """The chosen settings that fine-tuning depends on, as every release has written them."""
        names = (name for name in chosen(self) if name not in ("windows", "precision"))
        found = ((name, self.to_json()[name]) for name in names)
        return dict(own for own in found if own != ("adversary", "fgm"))

    @property
    def reach(self) -> Reach:
        """Of a new model. A single window is a text's start."""
        filled = int(_CHARACTERS_PER_TOKEN * self.windows * self.max_length)
        return Reach(max(CHARACTERS, filled), spread=bool(self.windows > 1))

    def encoders(self, defaults: Callable[[], Sequence[str]]) -> list[EncoderSpec]:
        """Those that were asked for, or else the `defaults`, each reading as these settings say."""
        reading = {"max_length": self.max_length, "windows": self.windows, "reach": self.reach}
        return [spec_for(name, **reading) for name in dict.fromkeys(self.model or defaults())]

    def epochs_for(self, rows: int) -> float:
        """Four passes over a few rows, and ever fewer over more, which need fewer."""
        if self.epochs is not None:
            return self.epochs
        rows_seen = _EFFORT[self.preset] * min(max(4000, rows), 40_000)
        return min(4.0, rows_seen / rows)

    def lr_for(self, width: int) -> float:
        """1e-4 for a MiniLM, falling to the customary 3.5e-5 for a base-sized encoder."""
        return self.lr if self.lr is not None else min(1e-4 * (384 / width) ** 1.5, 1e-3)


def check_threshold(threshold: float) -> None:
    require(
        _is_amount(threshold) and threshold <= 1,
        f"threshold is {threshold!r}. Use a fraction from 0 to 1, such as 0.8.",
    )


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf
