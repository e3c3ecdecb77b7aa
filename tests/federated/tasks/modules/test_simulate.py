import copy
from itertools import islice

import numpy as np
import pytest
import torch
from support.federation import mlp, sites
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close
from torch.utils.data import StackDataset

from textkiln import FGM
from textkiln.federated import image_model, simulate
from textkiln.federated.rounds.engine import site_seed
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.task import ModuleTask
from textkiln.training.batches import Batches


def can_batch(task, data, **settings):
    settings, rows = Rounds(**settings), dict(enumerate(map(Rows, data)))
    return task.together(rows, settings, settings.new_strategy(), torch.device("cpu")) is not None


def weights(model, data, **options):
    return simulate(model, data, **{"workers": 1} | options).model.state_dict()


@pytest.mark.parametrize("batched", [False, True])
def test_one_site_with_plain_sgd_equals_central_training(batched):
    ((points, classes),) = data = sites([47])
    central = mlp()
    optimizer = torch.optim.SGD(central.parameters(), lr=0.1)
    for number in (1, 2, 3):
        for rows in islice(Batches(classes, 10, site_seed(0, number, 0)), 10):
            optimizer.zero_grad()
            cross_entropy(central(points[rows]), classes[rows]).backward()
            optimizer.step()
    assert_close(weights(mlp(), data, rounds=3, epochs=2, batched=batched), central.state_dict())


@pytest.mark.parametrize("batch_size", [1, 10, 64, 1000])
@pytest.mark.parametrize("linear", [False, True])
def test_the_batched_path_equals_the_generic_one(batch_size, linear):
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 3)) if linear else mlp()
    data = sites((23, 70, 6, 130, *[3] * 16))
    assert can_batch(ModuleTask(model), data)
    options = {"rounds": 2, "epochs": 1.5, "batch_size": batch_size, "lr": 0.05, "workers": 1}
    fast, generic = (simulate(model, data, batched=b, **options) for b in (True, False))
    assert_close(fast.model.state_dict(), generic.model.state_dict(), atol=1e-5, rtol=0)
    assert fast.history[-1]["loss"] == pytest.approx(generic.history[-1]["loss"], abs=1e-5)


def test_the_batched_path_declines_what_it_would_get_wrong():
    def declined(model=None, loss=cross_entropy, **settings):
        return not can_batch(ModuleTask(model or mlp(), loss), sites()[:1], **settings)

    frozen, hooked, tied = mlp(), mlp(), mlp(nn.ReLU(), nn.Linear(8, 8))
    frozen[1].requires_grad_(False)
    hooked[1].register_forward_hook(lambda *_: None)
    tied[3].weight = tied[5].weight
    assert all(map(declined, [frozen, hooked, tied, mlp(nn.Dropout()), mlp(nn.Tanh())]))
    assert declined(loss=nn.functional.nll_loss)
    assert declined(momentum=0.5)
    assert declined(strategy="fedprox")
    assert not declined()


@pytest.mark.parametrize("strategy", ["fedprox", "scaffold"])
def test_drift_corrections_equal_the_papers_formulas(strategy):
    data, model = sites((20, 60), torch.float64), mlp().double()
    scratch, shares = copy.deepcopy(model), (0.25, 0.75)

    def gradient(at, points, classes):
        vector_to_parameters(at, scratch.parameters())
        loss = cross_entropy(scratch(points), classes)
        return parameters_to_vector(torch.autograd.grad(loss, list(scratch.parameters())))

    x = parameters_to_vector(model.parameters()).detach()
    own, server = [0 * x, 0 * x], 0 * x
    for _ in range(3):
        ends = []
        for site in (0, 1):
            y = x
            for _ in range(4):
                extra = 0.5 * (y - x) if strategy == "fedprox" else server - own[site]
                y = y - 0.1 * (gradient(y, *data[site]) + extra)
            own[site] = own[site] - server + (x - y) / (4 * 0.1)
            ends.append(y)
        x, server = (shares[0] * a + shares[1] * b for a, b in (ends, own))
    result = simulate(
        model, data, strategy=strategy, mu=0.5, rounds=3, epochs=4, batch_size=99, workers=1
    )
    assert_close(parameters_to_vector(result.model.parameters()), x)


def test_results_depend_on_neither_the_form_of_the_data_nor_the_global_seed():
    model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3)).eval()
    data, options = sites((21, 70, 6, 30)), {"rounds": 2, "momentum": 0.9, "strategy": "fedadam"}
    state = torch.get_rng_state()
    expected = weights(model, data, **options)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    datasets = [StackDataset(*site) for site in data]
    assert_close(weights(model, datasets, **options), expected, atol=0, rtol=0)
    assert expected["2.num_batches_tracked"].dtype == torch.int64
    assert expected["2.num_batches_tracked"] > 0
    assert model[2].num_batches_tracked == 0


def test_sites_share_neither_weights_nor_momentum():
    data, options = sites((20, 60)), {"rounds": 1, "epochs": 3, "batch_size": 99, "momentum": 0.9}
    first, second = (weights(mlp(), [site], **options) for site in data)
    expected = {name: 0.25 * first[name] + 0.75 * second[name] for name in first}
    assert_close(weights(mlp(), data, **options), expected)


def test_tied_weights_stay_tied_and_only_trainable_tensors_travel():
    model = mlp(nn.ReLU(), nn.Linear(8, 8))
    model[3].weight = model[5].weight
    model[1].requires_grad_(False)
    result = simulate(model, sites([20]), rounds=1)
    assert result.model[3].weight is result.model[5].weight
    assert not torch.equal(result.model[3].weight, model[3].weight)
    assert torch.equal(result.model[1].weight, model[1].weight)
    assert result.history[0]["bytes_up"] == 4 * (64 + 8 + 8 + 24 + 3)


@pytest.mark.parametrize("strategy", ["fedadam", "scaffold"])
def test_a_stopped_run_resumes_to_the_same_result(strategy, tmp_path):
    options = {"strategy": strategy, "rounds": 6, "fraction": 0.75, "dropout": 0.2, "workers": 1}
    expected = simulate(mlp(), sites(), **options)
    calls = iter(range(3))

    def stops_in_round_4(_):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        simulate(mlp(), sites(), checkpoint=tmp_path, evaluate=stops_in_round_4, **options)
    with pytest.raises(ValueError, match="other data or settings"):
        simulate(mlp(), sites(), checkpoint=tmp_path, resume=True, lr=0.2, **options)
    resumed = simulate(
        mlp(), sites(), checkpoint=tmp_path, resume=True, evaluate=lambda _: {"new": 1}, **options
    )
    assert [record.pop("new", 0) for record in resumed.history] == [0, 0, 0, 1, 1, 1]
    assert resumed.history == expected.history
    assert_close(resumed.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0)


def test_global_and_per_site_validation():
    *training, here, there = sites((90, 90, 40, 10))
    result = simulate(mlp(), training, test=here, validation={"a": here, "b": there}, rounds=25)
    right = [np.mean((result.model(x).argmax(1) == y).numpy()) for x, y in (here, there)]
    assert result.history[-1]["accuracy"] == right[0] > 0.5
    assert result.history[-1]["site_accuracy"] == {"a": right[0], "b": right[1]}


def test_sites_can_train_adversarially():
    attacked = weights(mlp(), sites([20]), rounds=1, adversary=lambda m: FGM(m, 0.0, module=m[0]))
    assert_close(attacked, weights(mlp(), sites([20]), rounds=1, lr=0.2))


def test_the_papers_models_have_the_papers_sizes():
    sizes = [sum(p.numel() for p in image_model(name).parameters()) for name in ("2nn", "cnn")]
    assert sizes == [199_210, 1_663_370]
