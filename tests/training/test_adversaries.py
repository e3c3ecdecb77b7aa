import copy
from collections import OrderedDict

import pytest
import torch
from support import tiny
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from textkiln import AWP, FGM, PGD, FreeLB, TextkilnError

ALL = [FGM, PGD, FreeLB]
WITH_AWP = [*ALL, AWP]
SHARE = 0.05
IDS = torch.tensor([[2, 9, 17, 9, 3], [2, 40, 3, 0, 0], [2, 7, 8, 3, 0]])
BATCH = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
CLASSES = torch.tensor([0, 1, 1])


def network(kind):
    auto = "AutoModelForCausalLM" if kind == "gpt2" else "AutoModelForSequenceClassification"
    return tiny.model(kind, auto, width=8, initializer_range=0.3).double()


def loss_of(model, rows=slice(None), **inputs):
    """A sum over examples, kept in float64, which the models' own losses are not."""
    mask = BATCH["attention_mask"][rows]
    logits = model(**inputs or {"input_ids": IDS[rows]}, attention_mask=mask).logits
    if logits.ndim == 2:
        return nn.functional.cross_entropy(logits, CLASSES[rows], reduction="sum")
    return nn.functional.cross_entropy(
        logits[:, :-1].transpose(1, 2), IDS[rows, 1:], ignore_index=0, reduction="sum"
    )


def gradients(model):
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def slow_direction(model, offset):
    """Each example's unit gradient by central differences: no hooks and no autograd."""
    words = model.get_input_embeddings().weight[IDS].detach() + offset
    slope = torch.zeros_like(words)
    with torch.no_grad():
        for place in range(words.numel()):
            nudge = torch.zeros_like(words)
            nudge.view(-1)[place] = 1e-5
            up, down = (loss_of(model, inputs_embeds=words + sign * nudge) for sign in (1, -1))
            slope.view(-1)[place] = (up - down) / 2e-5
    return torch.stack([example / example.norm() for example in slope])


def slow_gradients(model, offsets, weight=1.0):
    model = copy.deepcopy(model)
    for offset in offsets:
        words = nn.functional.embedding(IDS, model.get_input_embeddings().weight)
        (weight * loss_of(model, inputs_embeds=words + offset)).backward()
    return gradients(model)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_fgm_equals_a_slow_derivation(kind):
    model = network(kind)
    expected = slow_gradients(model, [0, 0.3 * slow_direction(model, 0)])
    loss = FGM(model, epsilon=0.3).backward(lambda: loss_of(model))
    assert_close(gradients(model), expected, atol=1e-6, rtol=1e-6)
    assert loss == loss_of(model)
    assert not loss.requires_grad


def test_pgd_and_freelb_equal_a_slow_derivation():
    model = network("bert")
    first = 0.25 * slow_direction(model, 0)
    second = (first + 0.25 * slow_direction(model, first)).renorm(2, 0, 0.3)
    for adversary, expected in [
        (PGD(model, 0.3, steps=2, step_size=0.25), slow_gradients(model, [0, second])),
        (FreeLB(model, 0.3, step_size=0.25), slow_gradients(model, [0, first, second], 1 / 3)),
    ]:
        model.zero_grad()
        adversary.backward(lambda: loss_of(model))
        assert_close(gradients(model), expected, atol=1e-5, rtol=1e-5)


def run(kind, model, **options):
    kind(model).backward(lambda: loss_of(model), **options)
    return gradients(model)


@pytest.mark.parametrize("kind", ALL)
def test_micro_batches_add_up_to_the_whole_batch(kind):
    model = network("bert")
    for rows in (slice(0, 1), slice(1, 3)):
        kind(model).backward(lambda rows=rows: loss_of(model, rows))
    assert_close(gradients(model), run(kind, network("bert")))


@pytest.mark.parametrize("kind", ALL)
def test_frozen_embeddings_are_still_attacked(kind):
    model = network("bert")
    model.get_input_embeddings().requires_grad_(False)
    expected = run(kind, network("bert"))
    del expected["bert.embeddings.word_embeddings.weight"]
    assert_close(run(kind, model), expected)
    assert not model.get_input_embeddings().weight.requires_grad


@pytest.mark.parametrize("kind", WITH_AWP)
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(kind, reentrant):
    expected = run(kind, network("bert"))
    model = network("bert").train()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_close(run(kind, model), expected)

    whole = network("bert")
    one = torch.ones((), requires_grad=True)
    kind(whole).backward(
        lambda: checkpoint(lambda x: x * loss_of(whole), one, use_reentrant=reentrant)
    )
    assert_close(gradients(whole), expected)


@pytest.mark.parametrize("kind", WITH_AWP)
def test_autocast_with_a_scaler(kind):
    model = tiny.model(initializer_range=0.3)
    expected = run(kind, copy.deepcopy(model))
    scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
    with torch.autocast("cpu", torch.float16):
        kind(model).backward(lambda: loss_of(model), scaler=scaler)
    scaler.unscale_(torch.optim.SGD(model.parameters(), lr=0.1))
    got, wanted = (
        torch.cat([g.flatten() for g in d.values()]) for d in (gradients(model), expected)
    )
    assert (got - wanted).norm() < 0.03 * wanted.norm()


def outputs_seen(layer, adversary, compute_loss):
    seen = []

    def recording():
        seen.append(layer())
        return compute_loss(seen[-1])

    adversary.backward(recording)
    return (seen[-1] - seen[0]).detach()


@pytest.mark.parametrize("factor", [1e-30, 1.0, 1e30])
def test_each_example_moves_by_epsilon_and_padding_stays(factor):
    table = nn.Embedding(50, 4, padding_idx=0)
    moved = outputs_seen(
        lambda: table(IDS), FGM(table, 0.5, module=table), lambda x: factor * x.sum()
    )
    assert_close(moved.flatten(1).norm(dim=1), torch.full((3,), 0.5))
    assert not moved[IDS == 0].any()


@pytest.mark.parametrize("scale", [0.01, 1.0, 100.0])
@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("batch_dim", [0, 1])
def test_the_default_size_is_a_share_of_each_examples_own_vectors(kind, scale, batch_dim):
    table, mask = nn.Embedding(50, 4).double(), BATCH["attention_mask"]
    table.weight.data *= scale
    table.weight.data[0] *= 1000  # Padding, known only by its mask.
    moved = outputs_seen(
        lambda: table(IDS.movedim(0, batch_dim)).movedim(batch_dim, 0),
        kind(table, module=table, batch_dim=batch_dim),
        lambda x: (x * mask[..., None]).sum(),
    )
    means = torch.stack([table.weight[ids[ids > 0]].norm(dim=1).mean() for ids in IDS])
    assert_close(moved.flatten(1).norm(dim=1), SHARE * means)


def test_a_step_size_is_a_norm_also_with_the_default_size():
    table = nn.Embedding(50, 4).double()
    pgd = PGD(table, steps=2, step_size=1e-4, module=table)
    moved = outputs_seen(lambda: table(IDS), pgd, torch.sum)
    assert moved.flatten(1).norm(dim=1).tolist() == pytest.approx([2e-4] * 3)


@pytest.mark.parametrize("scale", [0.01, 100.0])
def test_the_classic_forms_default_size_follows_the_rows_in_use(scale):
    table = nn.Embedding(50, 4).double()
    table.weight.data *= scale
    before = table.weight.detach().clone()
    table(IDS).sum().backward()
    FGM(table, module=table).attack()
    assert_close((table.weight - before).norm(), SHARE * before[IDS.unique()].norm(dim=1).mean())


@pytest.mark.parametrize("bad", [0.0, float("inf"), float("nan")])
def test_an_example_without_a_direction_is_left_alone(bad):
    table = nn.Embedding(50, 4)
    scale = torch.tensor([1.0, bad, 1.0])[:, None, None]
    moved = outputs_seen(
        lambda: table(IDS), FGM(table, 0.5, module=table), lambda x: (x * scale).sum()
    )
    assert_close(moved.flatten(1).norm(dim=1), torch.tensor([0.5, 0.0, 0.5]))


def test_images_through_an_identity_layer():
    model = nn.Sequential(nn.Identity(), nn.Conv2d(1, 2, 3))
    images = torch.randn(2, 1, 5, 5).to(memory_format=torch.channels_last)
    fgm = FGM(model, 0.5, module=model[0])
    moved = outputs_seen(lambda: model[0](images), fgm, lambda x: model[1](x).square().sum())
    assert_close(moved.flatten(1).norm(dim=1), torch.full((2,), 0.5))


def test_an_encoder_and_decoder_that_share_a_table():
    model = tiny.model("t5", "AutoModelForSeq2SeqLM")
    losses = []

    def compute_loss():
        losses.append(model(**BATCH, labels=IDS[:, :3].contiguous()).loss)
        return losses[-1]

    FGM(model, 0.05).backward(compute_loss)
    assert losses[1] > losses[0]


@pytest.mark.parametrize("kind", WITH_AWP)
def test_after_an_exception_the_model_is_as_it_was(kind):
    model = nn.Sequential(nn.Embedding(50, 4), nn.BatchNorm1d(5))
    model(IDS).square().sum().backward()
    before = copy.deepcopy(model.state_dict()), gradients(model)
    calls = []

    def failing():
        calls.append(model(IDS).square().sum())
        if len(calls) == 2:
            raise MemoryError
        return calls[-1]

    with pytest.raises(MemoryError):
        kind(model, **{} if kind is AWP else {"module": model[0]}).backward(failing)
    assert_close((model.state_dict(), gradients(model)), before, atol=0, rtol=0)
    assert all(p.requires_grad for p in model.parameters())
    assert torch.equal(model[0](IDS), model[0].weight[IDS])


def test_nothing_to_attack_is_an_error():
    unknown = nn.ModuleDict({"word_embeddings": nn.Embedding(3, 3)})
    for call in (lambda: PGD(unknown), FGM(unknown).attack, lambda: FGM(unknown).backward(list)):
        with pytest.raises(ValueError, match="module="):
            call()
    model = network("bert")
    with pytest.raises(ValueError, match="without calling the embedding"):
        FGM(model).backward(lambda: model.classifier.weight.sum())
    with pytest.raises(ValueError, match="not part of the model"):
        FGM(model, module=nn.Embedding(3, 3))


def test_the_classic_form():
    model = network("gpt2")
    fgm, weight = FGM(model), model.transformer.wte.weight
    with pytest.raises(TextkilnError, match="no gradient"):
        fgm.attack()
    loss_of(model).backward()
    before, address = copy.deepcopy(model.state_dict()), weight.data_ptr()
    fgm.attack(epsilon=2.0)
    assert_close(weight - before["lm_head.weight"], 2 * weight.grad / weight.grad.norm())
    assert torch.equal(model.transformer.wpe.weight, before["transformer.wpe.weight"])
    with pytest.raises(TextkilnError, match="twice"):
        fgm.attack()
    fgm.restore()
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert weight.data_ptr() == address == model.lm_head.weight.data_ptr()


def test_the_copied_call_moves_each_named_parameter_and_says_which(caplog):
    model = nn.Sequential(OrderedDict(emb=nn.Embedding(50, 4), emb_norm=nn.LayerNorm(4)))
    model.add_module("head", nn.Linear(4, 2))
    model.emb_norm.bias.requires_grad_(False)
    fgm, before = FGM(model), copy.deepcopy(model.state_dict())
    model(IDS).square().sum().backward()
    for _ in range(2):
        fgm.attack(1.0, emb_name="emb")
        moved = {n: (p - before[n]).norm().item() for n, p in model.named_parameters()}
        assert moved == pytest.approx(
            dict.fromkeys(moved, 0) | {"emb.weight": 1, "emb_norm.weight": 1}
        )
        fgm.restore(emb_name="emb")
        assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert caplog.messages == ["FGM: emb_name='emb' matches emb.weight, emb_norm.weight."]
    for call in (fgm.attack, fgm.restore):
        with pytest.raises(ValueError, match=r"matches no parameter.*emb\.weight"):
            call(emb_name="word_embeddings")
    with pytest.raises(ValueError, match="only frozen"):
        fgm.attack(emb_name="norm.bias")


@pytest.mark.parametrize("autocast", [False, True])
def test_awp_takes_the_gradient_at_moved_weights_from_its_starting_step(autocast):
    model, inputs = nn.Linear(4, 3), torch.randn(5, 4)
    before, adversary = copy.deepcopy(model.state_dict()), AWP(model, 0.5, start_step=1)
    weight, bias = before.values()

    def slope(at):
        return 2 * (inputs @ at.T + bias).T @ inputs

    worst = weight + 0.5 * weight.norm() * slope(weight) / slope(weight).norm()
    for expected in (slope(weight), slope(weight) + slope(worst)):
        with torch.autocast("cpu", torch.float16, autocast):
            loss = adversary.backward(lambda: model(inputs).float().square().sum())
            assert loss == model(inputs).float().square().sum()
        assert_close(model.weight.grad, expected, atol=0.05 if autocast else 1e-4, rtol=0)
        assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("how", ["fresh", "warm", "wrapper not given", "fullgraph"])
def test_a_compiled_model_stays_compiled_and_gives_the_eager_gradient(how, caplog):
    torch.compiler.reset()
    model, graphs = nn.Sequential(nn.Embedding(50, 4), nn.Tanh(), nn.Linear(4, 2)), []
    PGD(model, module=model[0], batch_dim=0).backward(lambda: model(IDS).square().sum())
    expected, counts = gradients(model), []
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=how == "fullgraph"
    )
    adversary = PGD(model if how == "wrapper not given" else compiled, module=model[0])
    for _ in range(3):
        if how != "fresh":
            compiled(IDS)
        model.zero_grad()
        adversary.backward(lambda: compiled(IDS).square().sum())
        assert_close(gradients(model), expected)
        counts.append(len(graphs))
    assert counts[1] == counts[2]
    assert caplog.text.count("without torch.compile") == (how == "fullgraph")
