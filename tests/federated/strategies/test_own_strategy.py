from collections import defaultdict

import numpy as np
import pytest
import torch
from support.federation import Restless, mlp, run_engine, sites
from torch import nn
from torch.testing import assert_close

from textkiln.federated import Strategy, simulate


def assert_same(found, expected):
    assert_close(found.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0)
    assert found.history == expected.history


def test_state_reaches_workers_and_checkpoints_and_leaves_the_object_alone(tmp_path):
    strategy = Restless()
    options = {
        "strategy": strategy,
        "rounds": 5,
        "local": ["5"],
        "validation": sites(),
        "workers": 1,
    }
    expected = simulate(mlp(), sites(), **options)
    assert strategy.pull == Restless().pull != expected.strategy.pull
    simulate(mlp(), sites(), checkpoint=tmp_path, on_round=lambda r: r["round"] == 2, **options)
    resumed = simulate(mlp(), sites(), checkpoint=tmp_path, resume=True, **options | {"workers": 2})
    assert_same(resumed, expected)
    assert resumed.strategy.asked == expected.strategy.asked
    assert isinstance(resumed.strategy.asked, defaultdict)
    assert len(list((tmp_path / "local").iterdir())) == 4
    with pytest.raises(ValueError, match="other data or settings"):
        simulate(
            mlp(),
            sites(),
            checkpoint=tmp_path,
            resume=True,
            **options | {"strategy": Restless(0.3)},
        )


def test_a_loss_of_ones_own_is_fedprox():
    class Proximal(Strategy):
        def message(self, site):
            return {"mu": torch.tensor(0.5)}

        def loss(self, model, batch):
            drifts = (p - torch.tensor(self.weights[n]) for n, p in model.named_parameters())
            return super().loss(model, batch) + self.received["mu"].item() / 2 * sum(
                d.square().sum() for d in drifts
            )

    own, ours = (
        simulate(mlp(), sites(), strategy=s, mu=0.5, rounds=2, workers=1)
        for s in (Proximal, "fedprox")
    )
    assert_close(own.model.state_dict(), ours.model.state_dict())


@pytest.mark.parametrize(
    ("methods", "options", "cause"),
    [
        ({"choose_sites": lambda *_: ["north"]}, {}, "not in self.sites"),
        ({"aggregate": lambda *_: {}}, {}, "lacks 1.weight"),
        ({"aggregate": lambda *_: {}}, {"epsilon": 1}, "Leave out epsilon"),
        ({"__init__": lambda s: setattr(s, "weights", [])}, {}, "other names"),
        ({"__init__": lambda s: setattr(s, "log", object())}, {}, "cannot store .* 'log'"),
    ],
)
def test_a_faulty_strategy_is_named(methods, options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        simulate(
            mlp(),
            sites(),
            strategy=type("Own", (Strategy,), methods),
            checkpoint=tmp_path,
            **options,
        )


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_fednova_weighs_sites_by_rows_and_not_by_steps(momentum, tmp_path):
    def gradients(steps):
        return sum(momentum**age for step in range(steps) for age in range(step + 1))

    rows, steps, slopes = (1, 3), (8, 2), (1.0, -1.0)

    def reply(order):
        return {"w": order.weights["w"] + slopes[order.site] * gradients(steps[order.site])}

    settings = {"strategy": "fednova", "rounds": 1, "momentum": momentum}
    state = run_engine(
        tmp_path, {"w": np.ones(1)}, reply, rows, steps=lambda o: steps[int(o.site[4:])], **settings
    )
    assert state.weights["w"] == pytest.approx(1 - 0.5 * (gradients(8) + 3 * gradients(2)) / 4)


def test_krum_leaves_out_the_liars_that_ruin_fedavg():
    *data, test = sites([60] * 10 + [300])
    honest, krum, fedavg = (
        simulate(mlp(), data, test=test, rounds=12, **options).history[-1]
        for options in ({}, {"strategy": "krum", "liars": ["3", 8]}, {"liars": 2})
    )
    assert krum["left_out"] == ["3", "8"]
    assert fedavg["accuracy"] + 0.15 < honest["accuracy"] < krum["accuracy"] + 0.05


@pytest.mark.parametrize("local", [["6.*", nn.BatchNorm1d], ["[26]"]])
def test_local_tensors_stay_at_their_site_which_is_scored_with_them(local):
    ((x, y),) = sites([300])
    data = {"a": (x[:150], y[:150]), "b": (x[150:], (y[150:] + 1) % 3)}
    model = mlp(nn.BatchNorm1d(8))
    shared, personal = (
        simulate(model, data, validation=data, local=own, rounds=12, workers=1)
        for own in ((), local)
    )
    last = personal.history[-1]
    assert last["bytes_up"] == last["bytes_down"] == 2 * 4 * (56 + 72)
    assert last["worst_site_accuracy"] > shared.history[-1]["mean_site_accuracy"] + 0.15
    for name, (inputs, targets) in data.items():
        right = (personal.site_model(name)(inputs).argmax(1) == targets).double().mean().item()
        assert last["site_accuracy"][name] == pytest.approx(right)
    assert last["mean_site_accuracy"] == pytest.approx(np.mean([*last["site_accuracy"].values()]))
    assert_close(personal.model[6].bias, sum(personal.site_model(n)[6].bias for n in data) / 2)
