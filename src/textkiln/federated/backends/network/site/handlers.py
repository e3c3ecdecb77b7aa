"""A site's answer to each kind of request. Nothing here touches the network."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.federated.backends.network.messages import Message
from textkiln.federated.backends.network.ranges import buffer_scale
from textkiln.federated.messages import Order
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.updates import clipped_change
from textkiln.federated.site import SiteTrainer
from textkiln.federated.summary import Summary
from textkiln.federated.weights import Weights, difference


class Handlers(ABC):
    """One site under one plan. A task supplies the work, and this class decides what leaves."""

    plan: Plan
    rows: int
    sharers = 1  # the sites that this one shares its noise with, itself included

    @abstractmethod
    def about(self) -> dict[str, Any]:
        """What the coordinator needs in order to settle the plan, such as the labels."""

    def make_summary(self) -> Summary:
        """For a task that starts from a closed form."""
        raise KeyError("summarize")

    def step(self, request: Message) -> Weights:
        """The answer in one of head-rounds' rounds, for a task that has that strategy."""
        raise KeyError(request.kind)

    @property
    def digest(self) -> str:
        """Stands for the rows. It stays at the site, and tells when stored answers are outdated."""
        raise NotImplementedError

    @abstractmethod
    def trainer(self, request: Message) -> SiteTrainer: ...

    @abstractmethod
    def evaluate(self, request: Message) -> Weights: ...

    @abstractmethod
    def save(self, request: Message) -> None: ...

    def introduce(self) -> dict[str, Any]:
        privacy = self.plan.privacy
        rows = {} if privacy.secure_aggregation else {"rows": self.rows}
        return {} if privacy.epsilon else self.about() | rows

    def count(self, request: Message) -> Weights:
        return {"rows": np.array(self.plan.weight(self.rows))}

    def summarize(self, request: Message) -> Weights:
        """Under secure aggregation the coordinator cannot cap a site, so the site does."""
        made = self.make_summary()
        made = replace(made, counts=made.counts.astype(float))
        return (self.plan.capped(made) if self.plan.privacy.secure_aggregation else made).arrays

    def train(self, request: Message) -> Weights:
        start, privacy, trainer = request.parts["weights"], self.plan.privacy, self.trainer(request)
        number = request.fields.get("round")  # The first release's coordinator does not say.
        title = f"Round {number}: training" if type(number) is int else "Training"
        log.info("%s on %s.", title, count(self.rows, "row"))
        order = Order("", request.fields["seed"], start, request.parts.get("correction"))
        update = trainer(order)
        about = (self.plan.weight(self.rows), update.steps, update.loss)
        # Under differential privacy nothing leaves but the weights.
        rows, steps, loss = (1, 1, 0) if privacy.epsilon else about
        if not privacy.secure_aggregation:
            return update.weights | {"": np.array([rows, steps, loss], np.float64)}
        limit = privacy.clip if privacy.epsilon else np.inf
        changes = clipped_change(update.weights, start, trainer.parameters, limit)
        for name in start.keys() - changes:
            # A private run leaves buffers as they are.
            scale = 0 if privacy.epsilon else buffer_scale(self.plan, start[name])
            changes[name] = scale * difference(update.weights[name], start[name])
        share = rows / request.fields["rows"]
        # A user's own step need not return a loss.
        without_loss = self.plan.wide_sums and not np.isfinite(loss)
        sent = {name: np.asarray(share * change) for name, change in changes.items()}
        return sent | {"": np.array([share, without_loss, 0 if without_loss else share * loss])}
