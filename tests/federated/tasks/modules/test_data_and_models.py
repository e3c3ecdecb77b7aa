"""Data and models as people have them."""

import random
from functools import partial

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from support import tiny
from support.federation import mlp, sites
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from textkiln.federated import simulate

FLAT = [(x.flatten(1), y) for x, y in sites((21, 2, 30))]
POINTS = torch.randn(240, 8, generator=torch.Generator().manual_seed(0))
YES = (POINTS[:, 0] > 0).long()


def run(model, data, **options):
    return simulate(model, data, **{"workers": 1, "rounds": 2, "batched": False} | options)


def quarters(*columns):
    return [tuple(column[n::4] for column in columns) for n in range(4)]


def dicts(x, y):
    return [
        {"input": a, "label": b, "note": "text"}
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]


FORMS = {
    "float64 and int32": lambda x, y: (x.double().numpy(), y.int().numpy()),
    "one-hot": lambda x, y: [x.numpy(), np.eye(3, dtype=int)[y]],
    "a column of real classes": lambda x, y: (x, y[:, None].double()),
    "pandas": lambda x, y: (pd.DataFrame(x.double().numpy()), pd.Series(y.numpy())),
    "plain lists": lambda x, y: (x.tolist(), y.tolist()),
    "a list of pairs": lambda x, y: list(zip(x.double().numpy(), y.tolist(), strict=True)),
    "a list of lists": lambda x, y: list(map(list, zip(x.tolist(), y.tolist(), strict=True))),
    "a subset": lambda x, y: Subset(TensorDataset(x.flip(0), y.flip(0)), range(len(y))[::-1]),
    "dicts": dicts,
    "a dict of columns": lambda x, y: {"x": x, "y": y},
    "Hugging Face": lambda x, y: datasets.Dataset.from_list(dicts(x, y)),
    "as numpy": lambda x, y: datasets.Dataset.from_list(dicts(x, y)).with_format("numpy"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_data_gives_the_same_model_and_scores(form):
    expected = run(mlp(), FLAT, test=FLAT[2])
    found = run(mlp(), [form(*site) for site in FLAT], test=form(*FLAT[2]))
    assert_close(found.model.state_dict(), expected.model.state_dict())
    assert found.history[-1]["accuracy"] == expected.history[-1]["accuracy"]


class OwnLoss(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.inner, self.shape = mlp(), shape

    def forward(self, features, labels=None):
        logits = self.inner(features)
        return self.shape(2 * functional.cross_entropy(logits, labels), logits)


@pytest.mark.parametrize(
    "shape", [lambda a, b: (a, b), lambda a, b: (b, a), lambda a, b: {"loss": a, "logits": b}]
)
def test_a_collate_fn_and_a_model_with_its_own_loss(shape):
    def collate(rows):
        return {
            "features": torch.tensor([r["input"] for r in rows]),
            "label": torch.tensor([r["label"] for r in rows]),
        }

    expected = run(mlp(), FLAT, test=FLAT[2], lr=0.2)
    data = [dicts(*site) for site in FLAT]
    found = run(OwnLoss(shape), data, test=data[2], collate_fn=collate)
    assert_close(found.model.inner.state_dict(), expected.model.state_dict())
    assert found.history[-1]["accuracy"] == expected.history[-1]["accuracy"]


@pytest.mark.parametrize(
    ("tail", "loss"),
    [
        ((), None),
        ((nn.Sigmoid(),), None),
        ((), nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))),
        ((nn.Sigmoid(),), nn.BCELoss()),
        (
            (nn.Flatten(0),),
            lambda out, y: functional.binary_cross_entropy_with_logits(out, y * 1.0),
        ),
        ((nn.Sigmoid(),), lambda out, y: functional.binary_cross_entropy(out[:, 0], y * 1.0)),
    ],
)
def test_one_output_is_scored_on_its_own_side_of_the_boundary(tail, loss):
    torch.manual_seed(0)
    model, options = nn.Sequential(nn.Linear(8, 1), *tail), {"loss": loss} if loss else {}
    result = run(
        model, quarters(POINTS, YES), test=(POINTS, YES), rounds=8, batched=True, **options
    )
    real = ((result.model[0](POINTS)[:, 0] > 0) == YES).double().mean().item()
    assert result.history[-1]["accuracy"] == pytest.approx(real)
    assert real > 0.8


def test_a_regression_is_scored_by_its_loss_and_several_labels_as_sets():
    amounts = POINTS @ torch.arange(8.0)
    data = quarters(POINTS.double().numpy(), amounts.double().numpy())
    result = run(nn.Linear(8, 1), data, validation=data, loss=nn.MSELoss(), rounds=6)
    last, real = result.history[-1], functional.mse_loss(result.model(POINTS)[:, 0], amounts).item()
    assert last["test_loss"] == pytest.approx(real, rel=1e-2)
    assert real < 0.01
    assert last["worst_site_loss"] == max(last["site_loss"].values())
    labels = (POINTS[:, :3] > 0).long()
    result = run(
        nn.Linear(8, 3),
        quarters(POINTS, labels),
        test=(POINTS, labels),
        loss=nn.BCEWithLogitsLoss(),
    )
    whole = ((result.model(POINTS) > 0) == labels).all(dim=1).double().mean().item()
    assert result.history[-1]["accuracy"] == pytest.approx(whole)


class Noisy(Dataset):
    def __init__(self, rows):
        self.rows, self.transforms = rows, [np.random.default_rng(), random.Random()]

    def __len__(self):
        return len(self.rows[1])

    def __getitem__(self, row):
        noise = np.random.randn() * random.random() + sum(own.random() for own in self.transforms)
        return self.rows[0][row] + noise, self.rows[1][row]


class Residual(nn.Module):
    """Down to one pixel, as a ResNet is on small images."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, (2, 3)), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.block, self.head = (
            nn.Sequential(nn.Conv2d(4, 4, 3, 1, 1), nn.BatchNorm2d(4)),
            nn.Linear(4, 3),
        )

    def forward(self, x):
        x = self.stem(x[:, None])
        return self.head((x + self.block(x)).squeeze())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head, self.calls = (
            nn.LSTM(3, 16, 2, batch_first=True, dropout=0.2),
            nn.Linear(16, 3),
            0,
        )

    def forward(self, x):
        self.calls += self.training
        states, hidden = self.lstm(x)
        return self.head(states[:, -1]) * (1 + 1 / (1 + self.calls)), hidden


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.full((2, 2), -torch.inf).triu(1))
        self.register_buffer("kept", torch.ones(3, dtype=torch.bool))
        self.register_buffer("turns", torch.polar(torch.ones(2, 1), torch.arange(2.0)[:, None]))
        self.register_buffer("seen", torch.zeros(()), persistent=False)
        self.query, self.head, self.unused = (nn.Linear(3, 3) for _ in range(3))

    def forward(self, x):
        self.seen += self.training
        x = x * self.turns.real * self.kept + self.seen / 100
        return self.head(((self.query(x) @ x.mT + self.mask).softmax(-1) @ x)[:, -1])


class Together(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList([Residual(), Recurrent(), Attending()])

    def forward(self, x):
        return self.parts[0](x) + self.parts[1](x)[0] + self.parts[2](x)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["fedavg", "krum", "fednova", "scaffold", "median"])
@pytest.mark.parametrize("kind", [Residual, Recurrent, Attending])
def test_researchers_models_learn_on_sites_of_awkward_sizes(kind, strategy):
    torch.manual_seed(0)
    model, (*data, test) = kind(), sites((1, 11, 61, 91, 120, 201))
    result = run(
        model, data, test=test, strategy=strategy, rounds=8, lr=0.5 if kind is Recurrent else 0.1
    )
    assert [record["rejected"] for record in result.history] == [{}] * 8
    assert result.history[-1]["accuracy"] > 0.45
    for name in ("mask", "kept", "turns") if kind is Attending else ():
        assert_close(getattr(result.model, name), getattr(model, name))


def test_workers_change_nothing_whatever_the_data_draws_or_the_model_remembers():
    class Local(Together):
        """Defined in a function, as in a notebook."""

    model, data, state = Local(), list(map(Noisy, sites((21, 1, 30, 12)))), random.getstate()
    one, two = (run(model, data, workers=count, test=data[0]) for count in (1, 2))
    assert_close(one.model.state_dict(), two.model.state_dict(), atol=0, rtol=0)
    assert one.history == two.history
    assert random.getstate() == state


@pytest.mark.parametrize(
    ("options", "lr"),
    [
        ({"optimizer": torch.optim.AdamW}, 1e-3),
        ({"optimizer": torch.optim.AdamW, "lr": 0.1}, 0.1),
        ({"optimizer": partial(torch.optim.AdamW, lr=0.02)}, 0.02),
        ({"optimizer": lambda parameters: torch.optim.AdamW(parameters, 0.03)}, 0.03),
        (
            {"optimizer": lambda model, lr: torch.optim.AdamW(model.parameters(), lr), "lr": 0.04},
            0.04,
        ),
    ],
)
def test_an_optimizer_as_a_class_or_a_factory(options, lr):
    central, (x, y) = mlp(), FLAT[0]
    optimizer = torch.optim.AdamW(central.parameters(), lr)
    functional.cross_entropy(central(x), y).backward()
    optimizer.step()
    found = run(mlp(), FLAT[:1], rounds=1, batch_size=99, batched=True, **options)
    assert_close(found.model.state_dict(), central.state_dict(), atol=lr / 50, rtol=0)


def test_a_local_step_replaces_ours_and_still_gets_fedprox():
    def step(model, batch, optimizer):
        optimizer.zero_grad()
        (loss := 2 * functional.cross_entropy(model(batch[0]), batch[1])).backward()
        optimizer.step()
        return loss.item()

    found = run(mlp(), FLAT, local_step=step, strategy="fedprox", mu=2.0, lr=0.05, batched=True)
    assert_close(
        found.model.state_dict(), run(mlp(), FLAT, strategy="fedprox", mu=1.0).model.state_dict()
    )


def test_on_round_sees_each_record_and_only_true_stops_the_run(tmp_path):
    seen = []

    def watch(record):
        seen.append(record)
        return record["round"] == 3 or 17

    result = run(
        mlp(),
        FLAT,
        rounds=9,
        on_round=watch,
        checkpoint=tmp_path,
        evaluate=lambda _: {"n": np.float32(1)},
    )
    assert seen == result.history
    assert len(seen) == 3


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_only_adapters_and_the_head_travel_and_the_model_comes_back_plain(kind):
    model, ids = (
        tiny.model(kind, num_labels=2),
        torch.randint(4, 9, (40, 5), generator=torch.manual_seed(0)),
    )
    rows = {"input_ids": ids, "labels": (ids[:, -1] > 6).long()}
    result = run(
        model, [rows, rows], test=rows, lora=2, optimizer=torch.optim.AdamW, lr=0.02, rounds=12
    )
    before, after = model.state_dict(), result.model.state_dict()
    assert (type(result.model), list(after)) == (type(model), list(before))
    assert result.history[0]["bytes_up"] / 2 < 4 * model.num_parameters() / 10
    assert_close(result.model.get_input_embeddings().weight, model.get_input_embeddings().weight)
    right = (result.model(ids).logits.argmax(dim=1) == rows["labels"]).double().mean().item()
    assert result.history[-1]["accuracy"] == pytest.approx(right)
    assert right > 0.9


@pytest.mark.parametrize(
    ("model", "data", "options", "fix"),
    [
        (mlp(), [DataLoader(TensorDataset(*FLAT[0]))], {}, "not its DataLoader"),
        (mlp(), [iter(dicts(*FLAT[0]))], {}, "a length"),
        (mlp(), FLAT[0], {}, "targets cannot be told"),
        (mlp(), [(["a", "b"], [0, 1])], {}, "collate_fn"),
        (mlp(), [[{"x": [1.0], "y": 0}, {"x": [1.0, 2.0], "y": 1}]], {}, "collate_fn"),
        (mlp(), [{"a": FLAT[0][0], "b": FLAT[0][0], "y": FLAT[0][1]}], {}, "Name them alike"),
        (mlp(), [(FLAT[0][0], FLAT[0][1] + 1)], {}, "from 0"),
        (nn.Linear(8, 1), [(POINTS, POINTS[:, 0])], {}, "mse_loss"),
        (nn.LazyLinear(3), FLAT, {}, "lazy"),
        (mlp(), FLAT, {"optimizer": torch.optim.Adam(mlp().parameters())}, "a class"),
        (mlp(), FLAT, {"optimizer": partial(torch.optim.Adam, lr=1), "lr": 2}, "one place"),
        (mlp(), FLAT, {"optimizer": torch.optim.Adam, "strategy": "scaffold"}, "plain SGD"),
        (mlp(), FLAT, {"optimizer": torch.optim.LBFGS}, "local_step"),
        (mlp(), FLAT, {"local": ["head"]}, "matches no tensor"),
    ],
)
def test_a_mistake_is_named_with_its_fix(model, data, options, fix):
    with pytest.raises(ValueError, match=fix):
        run(model, data, **options)
