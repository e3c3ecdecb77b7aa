"""What is trained and scored is what the user meant, or else they are asked."""

import pytest
import torch
from support import tiny
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

from textkiln.federated import simulate

RNG = torch.Generator().manual_seed(0)
POINTS, STEPS = torch.randn(240, 8, generator=RNG), torch.randn(80, 5, 8, generator=RNG)
YES, TAGS = (POINTS[:, 0] > 0).long(), STEPS[..., :3].argmax(-1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def run(model, inputs, targets, **options):
    sites = [(inputs[n::2], targets[n::2]) for n in (0, 1)]
    options = {"workers": 1, "rounds": 3, "lr": 0.5} | options
    result = simulate(model, sites, test=(inputs, targets), **options)
    return result.model, result.history[-1]


def share(right):
    return pytest.approx(right.double().mean().item())


class Giving(nn.Module):
    def __init__(self, outputs, classes=2):
        super().__init__()
        self.body, self.head, self.outputs = nn.Linear(8, 16), nn.Linear(16, classes), outputs

    def forward(self, inputs):
        return self.outputs(features := self.body(inputs), self.head(features))


@pytest.mark.parametrize("place", [0, 1])
def test_features_beside_the_logits_are_asked_about_and_the_answer_is_scored(place):
    model = Giving(lambda features, logits: (logits, features)[:: 1 - 2 * place])
    with pytest.raises(ValueError, match=r"any of these .* cross_entropy\(outputs\[1\], targets"):
        run(model, POINTS, YES)
    model, last = run(model, POINTS, YES, loss=lambda o, y: functional.cross_entropy(o[place], y))
    assert last["accuracy"] == share(model(POINTS)[place].argmax(1) == YES)
    assert last["accuracy"] > 0.9


def test_outputs_that_could_not_be_logits_are_passed_over():
    model, last = run(Giving(lambda own, logits: (own[None], own.sum(), logits)), POINTS, YES)
    assert last["accuracy"] == share(model(POINTS)[2].argmax(1) == YES)


def test_a_loss_that_does_not_show_its_logits_gets_no_accuracy():
    def hinge(outputs, targets):
        return functional.multi_margin_loss(outputs[1], targets)

    _, last = run(Giving(lambda *both: both), POINTS, YES, loss=hinge)
    assert ("accuracy" in last, last["test_loss"] < 0.2) == (False, True)


def test_two_numbers_that_could_each_be_the_loss_are_asked_about():
    class Two(nn.Linear):
        def forward(self, inputs, targets):
            logits = super().forward(inputs)
            return logits.mean(), functional.cross_entropy(logits, targets)

    with pytest.raises(ValueError, match="could be its loss"):
        run(Two(8, 2), POINTS, YES)
    assert run(Two(8, 2), POINTS, YES, loss=lambda outputs, _: outputs[1])[1]["accuracy"] > 0.9


def masked(logits, targets):
    each = functional.cross_entropy(logits, targets.clamp(max=1), reduction="none")
    return (each * (targets < 2)).sum() / (targets < 2).sum().clamp(min=1)


@pytest.mark.parametrize(
    ("mark", "options"),
    [
        (-100, {}),
        (-100, {"batch_size": 1, "lr": 0.1}),
        (-1, {"loss": nn.CrossEntropyLoss(ignore_index=-1)}),
        (9, {"loss": lambda out, y: functional.nll_loss(out.log_softmax(1), y, ignore_index=9)}),
        (2, {"loss": masked}),
    ],
)
def test_ignored_targets_are_neither_right_nor_wrong(mark, options):
    kept = torch.arange(240) % 3 > 0
    model, last = run(nn.Linear(8, 2), POINTS, YES.masked_fill(~kept, mark), **options)
    assert last["accuracy"] == share((model(POINTS).argmax(1) == YES)[kept])
    assert 0 < last["loss"] < 0.5


@pytest.mark.parametrize("axis", [1, 2])
def test_a_sequence_is_scored_by_its_steps(axis):
    tags = TAGS.masked_fill(torch.arange(5) >= torch.arange(80)[:, None] % 5 + 1, -100)
    model, last = run(Giving(lambda _, logits: logits.movedim(2, axis), 3), STEPS, tags)
    logits = model(STEPS).movedim(axis, 1)
    assert last["accuracy"] == share((logits.argmax(1) == tags)[tags >= 0])
    assert last["test_loss"] == pytest.approx(functional.cross_entropy(logits, tags).item())


def test_as_many_steps_as_classes_are_asked_about():
    with pytest.raises(ValueError, match=r"where the classes lie.*movedim\(-1, 1\)"):
        run(nn.Linear(8, 3), STEPS[:, :3], TAGS[:, :3])


def test_a_language_model_is_scored_on_the_next_token():
    from transformers import GPT2LMHeadModel

    ids = (torch.arange(6) + torch.arange(40)[:, None]) % 5 + 4
    rows, model = {"input_ids": ids, "labels": ids}, GPT2LMHeadModel(tiny.model("gpt2").config)
    result = simulate(model, [rows], test=rows, workers=1, optimizer=torch.optim.Adam, lr=0.01)
    right = result.model(ids).logits.argmax(2)[:, :-1] == ids[:, 1:]
    assert result.history[-1]["accuracy"] == share(right)
    assert result.history[-1]["accuracy"] > 0.5


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_weights_that_are_worked_out_from_others(workers):
    model = nn.Sequential(
        nn.utils.weight_norm(nn.Linear(8, 8)),
        parametrizations.weight_norm(nn.Linear(8, 8)),
        nn.utils.spectral_norm(nn.Linear(8, 8)),
        prune.l1_unstructured(nn.Linear(8, 2), "weight", 0.25),
    )
    model.kept = [model(POINTS)]
    model, last = run(model, POINTS, YES, lr=0.1, rounds=6, workers=workers)
    assert last["accuracy"] == share(model(POINTS).argmax(1) == YES)
    assert last["accuracy"] > 0.9
