"""A Python user's model as a learner, and what `simulate` returns."""

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from textkiln.errors import require
from textkiln.federated.plan import Setup
from textkiln.federated.stages.weight_rounds import WeightStage
from textkiln.federated.strategies.base import Strategy
from textkiln.federated.tasks.modules.judge import Judge
from textkiln.federated.tasks.modules.learner import ModuleLearner
from textkiln.federated.tasks.modules.plan import ModulePlan
from textkiln.federated.weights import Weights, travelling, write_weights


@dataclass(frozen=True)
class Simulation:
    """What `simulate` returns.

    Attributes:
        model: The trained model, in evaluation mode. Its `local` tensors are the sites' mean.
        history: Each round's record: its loss and scores, and unless they were drawn in secret,
            its sites and the bytes sent.
        strategy: The run's own copy of the strategy, with the state that it ended in.
    """

    model: nn.Module
    history: list[dict[str, Any]]
    strategy: Any = field(default=None, repr=False)
    _site_model: Any = field(default=None, repr=False)

    def site_model(self, site: str | int) -> nn.Module:
        """A copy of the model with one site's own `local` tensors."""
        return self._site_model(str(site))


class GivenModel(ModuleLearner):
    """The model is at hand, and the rounds have the user's own parts."""

    def __init__(self, judge: Judge, stage: WeightStage, settings: str) -> None:
        """`settings` stands for what a checkpoint must agree in, beyond the plan and the rows."""
        super().__init__(None, judge.device, judge.test, judge.held)
        self._judge, self._stage, self._settings, self.stages = judge, stage, settings, [stage]

    def settle(self, draft: ModulePlan, about: list[Any]) -> ModulePlan:
        return draft

    def fingerprint(self, plan: ModulePlan, sites: list[Any]) -> str:
        return self._settings + super().fingerprint(plan, sites)

    def judge(self, plan: ModulePlan) -> Judge:
        return self._judge

    def result(self, setup: Setup) -> Simulation:
        judge, strategy = self._judge, self._stage.strategy
        for name in Strategy.__annotations__:
            vars(strategy).pop(name, None)
        kept = {site: judge.own(setup, site) for site in setup.site_rows}
        model, plain = judge.model(setup), judge.task.plain if judge.task.rank else _same
        site_model = partial(_site_model, judge.trained, kept, plain)
        return Simulation(model, setup.rounds, strategy, site_model)


def _same(model: nn.Module) -> nn.Module:
    return model


def _site_model(model: nn.Module, kept: dict[str, Weights], plain: Any, site: str) -> nn.Module:
    require(site in kept, f"There is no site {site!r}.")
    write_weights(travelling(own := copy.deepcopy(model)), kept[site])
    return plain(own).eval()
