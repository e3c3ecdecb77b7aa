"""Fine-tuning the encoder at sites, as a task for the round engine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from textkiln.encoders.sample_texts import SAMPLE_TEXTS
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.federated.rounds import lora
from textkiln.federated.rounds.copying import copied
from textkiln.federated.rounds.trainer import SiteTask
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.summaries import Features
from textkiln.federated.weights import Weights, trainable
from textkiln.fitting.objective import MAX_GRAD_NORM, Objective
from textkiln.fitting.outputs import SCALE, Output, Prototypes
from textkiln.heads.doubt import cosine_link
from textkiln.heads.head import Head, Term
from textkiln.heads.terms.linear import Linear
from textkiln.heads.terms.waves import Waves
from textkiln.perturb.augment import Augmenter
from textkiln.training.adversaries import Adversary
from textkiln.training.batches import Batches

# The head was solved on the very rows that it now sees, so at its own temperature it would be
# too sure of them to teach the encoder anything.
_SOFTENING = 1.5


class FixedHead(Output):
    """The closed-form head. Holding it still keeps sites with few classes from drifting apart."""

    vectors: Tensor
    weights: Tensor
    offset: Tensor

    def __init__(self, features: Features, arrays: Weights) -> None:
        """The n-grams do not depend on the encoder, and are taken to be as they are on average."""
        super().__init__()
        self._sharpness = features.waves.sharpness
        temperature = _SOFTENING * arrays["temperature"].item()
        weights = torch.tensor(arrays["weights"]) / temperature
        self.register_buffer("vectors", torch.tensor(features.waves.vectors), persistent=False)
        self.register_buffer("weights", weights[: features.dense], persistent=False)
        offset = torch.tensor(arrays.get("offset", 0.0)) / temperature
        self.register_buffer("offset", offset, persistent=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        return Waves(self.vectors, self._sharpness)(embeddings, torch) @ self.weights + self.offset


@dataclass(frozen=True)
class TextTask(SiteTask):
    plan: TextPlan
    head: Weights | None  # without one, the sites also train a head that starts at random
    encoder: TransformerEncoder | None  # to copy; a worker process loads its own
    max_grad_norm = MAX_GRAD_NORM

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"encoder": None}

    @property
    def template(self) -> Objective:
        return self.model(torch.device("cpu"))

    def model(self, device: torch.device) -> Objective:
        plan = self.plan
        if loaded := self.encoder:
            encoder = copied(loaded, (loaded.tokenizer, loaded.tokens)).to(device)
        else:
            encoder = TransformerEncoder.load(plan.spec, device)
        if plan.lora:
            lora.add_adapters(encoder.model, plan.lora, plan.seed)
        if self.head:
            head = FixedHead(plan.features(encoder.width), self.head)
            return Objective(encoder, head, plan.recipe)
        start = np.random.default_rng(plan.seed).normal(size=(len(plan.labels), encoder.width))
        return Objective(encoder, Prototypes(start), plan.recipe)

    def trained(self, weights: Weights) -> tuple[TransformerEncoder, Head | None]:
        """The encoder with these weights, and the head if the sites trained that too."""
        assert self.encoder
        objective: Any = self.holding(weights, self.encoder.device)
        encoder = objective.encoder
        if self.plan.lora:
            encoder = lora.merged(encoder, (encoder.tokenizer, encoder.tokens))
        if self.head:
            return encoder, None
        vectors = nn.functional.normalize(objective.head.vectors.detach(), dim=1).cpu().numpy()
        term = Term(Linear(), np.pad(vectors.T, ((0, 1), (0, 0))))
        link = cosine_link(encoder.embed(SAMPLE_TEXTS) @ vectors.T, 1 / SCALE)
        return encoder, Head([term], link)

    def optimizer(self, model: Any, settings: Rounds) -> torch.optim.Optimizer:
        if settings.new_strategy().needs_plain_sgd:
            return torch.optim.SGD(trainable(model).values(), settings.lr)
        model.recipe = replace(model.recipe, lr=settings.lr)
        return model.optimizer()

    def adversary(self, model: Any) -> Adversary | None:
        return model.adversary(model)

    def loss(self, model: Any, batch: Any) -> Tensor:
        return model(batch)

    def batches(self, model: Any, examples: Any, settings: Rounds, seed: int) -> Iterator[Any]:
        texts, classes = [text for text, _ in examples], np.array([own for _, own in examples])
        augment, rng = Augmenter(self.plan.recipe.augment), Random(seed)
        batches = Batches(classes, settings.batch_size, seed, self.plan.sampler)
        for rows in islice(batches, settings.steps(batches.per_epoch)):
            yield model.batch(augment([texts[r] for r in rows], rng), classes[rows])
