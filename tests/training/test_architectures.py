"""Each example moves by epsilon, whatever the model does with its axes."""

import peft
import pytest
import torch
import transformers
from support import tiny
from torch import nn
from torch.testing import assert_close

from textkiln import FGM, PGD

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

HEADS = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
BERT = HEADS | {"intermediate_size": 16}
LLAMA = BERT | {"num_key_value_heads": 2, "head_dim": 8}
BOTH = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
BART = {"d_model": 16} | {f"{s}_{k}": v for s in ("encoder", "decoder") for k, v in BOTH.items()}
SIZES = {
    **dict.fromkeys(["bert", "roberta", "electra", "deberta-v2", "mpnet", "ibert"], BERT),
    **dict.fromkeys(["llama", "qwen3", "gemma2"], LLAMA),
    "albert": BERT | {"embedding_size": 8},
    "modernbert": BERT | {"cls_token_id": 2, "sep_token_id": 3},
    "longformer": BERT | {"attention_window": 4},
    "distilbert": {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2},
    "xlnet": {"d_model": 16, "d_inner": 16, "d_head": 8, "n_layer": 1, "n_head": 2},
    "xlm": {"emb_dim": 16, "n_layers": 1, "n_heads": 2, "pad_index": 0},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2},
    "bloom": {"hidden_size": 16, "n_layer": 1, "n_head": 2},
    "bart": BART,
    "t5": {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2},
}
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(target_modules="all-linear", task_type="SEQ_CLS"),
    "prompt": lambda: peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2),
    "table": lambda: peft.LoraConfig(target_modules=["word_embeddings"], task_type="SEQ_CLS"),
}


def network(kind):
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=60, **ids, **SIZES[kind])
    return transformers.AutoModelForSequenceClassification.from_config(config).eval()


def token_ids(rows, length):
    ids = torch.randint(4, 60, (rows, length), generator=torch.manual_seed(0))
    ids[:, -1] = 3
    return ids


def moves(adversary, layers, compute_loss):
    """For each lookup, what the last pass adds to it."""
    passes = []

    def note(_, inputs, output):
        passes[-1].append((output[0] if isinstance(output, tuple) else output).detach().clone())

    def recorded():
        passes.append([])
        hooks = [layer.register_forward_hook(note) for layer in layers]  # after the adversary's
        loss = compute_loss()
        for hook in hooks:
            hook.remove()
        return loss

    adversary.backward(recorded)
    assert passes[0]
    return [last - first for first, last in zip(passes[0], passes[-1], strict=True)]


def check(model, rows, length, axis=0):
    ids, labels = token_ids(rows, length), torch.arange(rows) % 2
    table = model.get_input_embeddings()
    layers = [
        part
        for part in model.modules()
        if part is table or (isinstance(part, nn.Embedding) and part.weight is table.weight)
    ]
    layers = layers if isinstance(table, nn.Embedding) else [table]

    def loss():
        return model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels).loss

    for adversary in (FGM(model, 0.01), PGD(model, 0.01, step_size=0.01)):
        for moved in moves(adversary, layers, loss):
            norms = moved.movedim(axis, 0).flatten(1).norm(dim=1)
            assert_close(norms, torch.full((rows,), 0.01), rtol=1e-2, atol=0)


@pytest.mark.parametrize("shape", [(3, 6), (4, 4)], ids=["wide", "square"])
@pytest.mark.parametrize("kind", SIZES)
def test_transformers(kind, shape):
    check(network(kind), *shape, axis=int(kind == "xlnet"))


@pytest.mark.parametrize(
    ("kind", "adapter"),
    [
        *((kind, "lora") for kind in ("bert", "xlnet", "llama")),
        ("bert", "prompt"),
        ("bert", "table"),
    ],
)
def test_under_peft(kind, adapter):
    model = peft.get_peft_model(network(kind), ADAPTERS[adapter]()).eval()
    check(model, 3, 6, axis=int(kind == "xlnet"))


def test_image_patches():
    config = transformers.ViTConfig(image_size=8, patch_size=4, **BERT)
    model, images = transformers.ViTForImageClassification(config), torch.randn(4, 3, 8, 8)
    layers, labels = [model.get_input_embeddings()], torch.arange(4) % 2
    [moved] = moves(FGM(model, 0.3), layers, lambda: model(images, labels=labels).loss)
    assert_close(moved.flatten(1).norm(dim=1), torch.full((4,), 0.3))


class Own(nn.Module):
    """`before` and `after` say whether it transposes around its lookup."""

    def __init__(self, before, after, recurrent):
        super().__init__()
        self.words, self.head = nn.Embedding(60, 4), nn.Linear(4, 2)
        self.rnn = nn.GRU(4, 4) if recurrent else None
        self.before, self.after = before, after

    def forward(self, ids):
        states = self.words(ids.T if self.before else ids)
        states = states.transpose(0, 1).contiguous() if self.after else states
        return self.head(self.rnn(states)[0] if self.rnn else states.tanh().mean(0))


@pytest.mark.parametrize("shape", [(3, 6), (4, 4), (1, 5)])
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_hand_written_models_in_either_layout(before, after, recurrent, shape):
    model, ids = Own(before, after, recurrent), token_ids(*shape)
    given = ids.T if before == after else ids
    adversary = FGM(model, 0.3, module=model.words)
    [moved] = moves(adversary, [model.words], lambda: model(given).square().sum())
    norms = moved.movedim(1 - after, 0).flatten(1).norm(dim=1)
    assert_close(norms, torch.full(shape[:1], 0.3))


def test_as_many_questions_as_tokens_is_no_sign_of_the_layout():
    model, ids = tiny.model(auto="AutoModelForMultipleChoice"), token_ids(8, 4).view(4, 2, 4)
    layers = [model.get_input_embeddings()]
    [moved] = moves(FGM(model, 0.3), layers, lambda: model(ids, labels=ids[:, 0, 0] % 2).loss)
    assert_close(moved.flatten(1).norm(dim=1), torch.full((8,), 0.3))


def test_a_given_axis_and_a_layer_without_one(caplog):
    table, ids = nn.Embedding(60, 4), token_ids(3, 6)
    [moved] = moves(FGM(table, 0.3, module=table, batch_dim=1), [table], lambda: table(ids.T).sum())
    assert_close(moved.norm(dim=(0, 2)), torch.full((3,), 0.3))
    flat = nn.Sequential(nn.Flatten(0), table, nn.Unflatten(0, (3, 6)), nn.Flatten())
    FGM(flat, module=table).backward(lambda: flat(ids).sum())
    assert "18 rows for 3 examples" in caplog.text
