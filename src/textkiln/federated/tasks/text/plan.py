"""A text run's settings, and the encoder and model that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from textkiln.data.language import main_language
from textkiln.encoders.base import Encoder
from textkiln.encoders.defaults import default_encoder
from textkiln.encoders.loading import load_encoder, report_fit
from textkiln.encoders.reach import START
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import require
from textkiln.federated.options import Training
from textkiln.federated.plan import HEAD_ROUNDS, ONE_ROUND, Plan, added
from textkiln.federated.settings import STRATEGIES, Rounds
from textkiln.federated.tasks.text.summaries import Features, no_waves, sharpness_for
from textkiln.fitting.withholding import without_rare_names
from textkiln.heads.head import Head
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.model.vocabulary import Spelling, is_english
from textkiln.tasks.kinds import task_for
from textkiln.training.names import AdversaryName, SamplerName

_LORA_LR_FACTOR = 10
_LABEL_THRESHOLD = 0.4  # the best micro-F1 on held-out rows of several data sets


@dataclass(frozen=True)
class TextPlan(Plan):
    max_length: int = Recipe.max_length
    sampler: SamplerName = Recipe.sampler
    adversary: AdversaryName = Recipe.adversary
    random_head: bool = False
    model: str | None = None
    digest: str = ""
    sharpness: float = 0.0
    windows: int | None = added(None)  # In a draft this means the usual number, and later 1.
    summary_version: int = added(1)
    repair: bool = added(False)
    language: str | None = added(None)  # of the words that the coordinator's copy repairs to
    columns: dict[str, Any] | None = added(None)  # the tables', for the model to note

    OPTIONAL = ("repair", "language", "columns")

    def with_training(self, training: Training, sites: int, width: int) -> Self:
        # Half the central rate, since a site's fresh optimiser has no warm-up.
        defaults: dict[str, Any] = {"lr": self.recipe.lr_for(width) / 2}
        defaults["lr"] *= _LORA_LR_FACTOR if training.lora else 1
        if training.strategy in STRATEGIES:
            strategy = Rounds(training.strategy).new_strategy()
            defaults |= {"lr": 0.01} if strategy.needs_plain_sgd else {}
            defaults |= {"server_lr": 0.001} if strategy.adaptive else {}
        defaults["strategy"] = HEAD_ROUNDS if self.privacy.epsilon else ONE_ROUND
        defaults |= {"rounds": 3, "batch_size": 32}
        plan = training.plan(self, sites, defaults)
        plan._refuse_what_cannot_be_federated()
        return replace(plan, sampler=training.sampler, adversary=training.adversary)

    def _refuse_what_cannot_be_federated(self) -> None:
        require(
            self.rounds or not self.random_head,
            "--random-head needs a multi-round --strategy that fine-tunes, such as fedavg.",
        )
        require(
            not (self.privacy.epsilon and self.multi_label),
            "--multi-label cannot be federated with --epsilon, whose noise allows for one label a "
            "row. Leave out one of them; secure aggregation works with either.",
        )
        require(
            self.strategy == ONE_ROUND or not self.multi_label,
            f"--multi-label cannot be federated with {self.strategy}. Use --strategy one-round.",
        )
        require(
            not self.rounds or self.recipe.windows == 1,
            f"--windows cannot be federated with {self.strategy}, which reads a text's first "
            "--max-length tokens. Raise that, or use --strategy one-round.",
        )

    def current(self) -> Self:
        """With all that this release adds, for when no site runs the first one."""
        if self.rounds:
            return replace(self, repair=True, windows=None)
        return replace(self, repair=True, windows=self.windows or Recipe.windows, summary_version=2)

    def needs_this_release(self) -> list[str]:
        awp = self.rounds and self.adversary == "awp"
        used = {"--windows": self.recipe.windows > 1, "--adversary awp": awp}
        return super().needs_this_release() + [flag for flag, value in used.items() if value]

    def spec(self, texts: Sequence[str] = ()) -> EncoderSpec:
        """Sites and stored summaries must agree, so any encoder is mean-pooled, with no prompt."""
        [spec] = self.recipe.encoders(lambda: [default_encoder(main_language(texts))])
        return replace(spec, plain=True, reach=START)

    def load_encoder(
        self, device: str, texts: Sequence[str] = ()
    ) -> tuple[str, TransformerEncoder]:
        encoder = load_encoder(self.spec(texts), device)
        return encoder.spec.source, encoder

    def adapt(self, encoder: TransformerEncoder, texts: Sequence[str] = ()) -> TransformerEncoder:
        """Have an encoder that was loaded for a draft read as this plan says."""
        encoder.spec = replace(encoder.spec, windows=self.recipe.windows, reach=self.recipe.reach)
        if texts:
            report_fit(encoder, texts)
        return encoder

    def with_encoder(self, name: str | None, encoder: TransformerEncoder) -> Self:
        return replace(self, model=name, digest=encoder.digest(), sharpness=sharpness_for(encoder))

    def with_language(self, told: str | None, encoder: Encoder) -> Self:
        """Sites do not always tell it. Repair in a wrong language would do harm, so never guess."""
        return replace(self, language=told or ("en" if is_english(encoder.tokens) else None))

    @property
    def recipe(self) -> Recipe:
        """For training, which never repairs."""
        settings: dict[str, Any] = {"model": (self.model,) if self.model else None, "repair": False}
        settings["windows"] = 1 if self.windows is None else self.windows
        shared = ("max_length", "seed", "sampler", "adversary", "multi_label")
        return Recipe(**settings, **{name: getattr(self, name) for name in shared})

    @property
    def starts_at_random(self) -> bool:
        """A closed-form start would show what the rounds' noise is there to hide."""
        return self.random_head or bool(self.rounds and self.privacy.epsilon)

    def shared(self, texts: Sequence[str], language: str) -> list[str]:
        """A site's texts as it learns from them.

        Noise for one row would not cover withholding, by which a row changes others.
        """
        texts, whole = self.recipe.reach.excerpts(texts), self.protects_rows or self.small_classes
        return texts if whole else without_rare_names(texts, language)

    def features(self, width: int) -> Features:
        if self.privacy.epsilon:
            return Features(no_waves(width))
        return Features.of(self.summary_version, width, self.sharpness, self.recipe.windows)

    def classifier(self, encoder: Encoder, head: Head, span: int | None = None) -> Model:
        """The coordinator's copy."""
        recipe, task = (
            replace(self.recipe, repair=self.repair),
            task_for(self.multi_label, self.labels),
        )
        spelling, facts = Spelling(), {}
        if self.repair and self.language:
            spelling, facts = Spelling({}, self.language, True), {"language": self.language}
        threshold = _LABEL_THRESHOLD * self.multi_label
        model = Model(encoder, head, task, recipe, spelling, facts, threshold, span)
        return model.with_columns(self.columns or {})
