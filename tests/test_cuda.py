"""Each part on a real CUDA device, against the CPU. Without one, all of these are skipped."""

import copy
import json

import numpy as np
import pytest
import torch
from support import tiny
from support.federation import mlp, sites
from support.processes import torchrun
from torch import nn

from textkiln import AWP, FGM, PGD, FreeLB, TextClassifier, annotate
from textkiln.federated import simulate

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
TRAIN, TEST = tiny.TICKETS / "train.csv", tiny.TICKETS / "test.csv"
TEXTS = tiny.tickets("test")[0]
DEVICES = ("cuda", "cpu")


def assert_the_devices_agree(folder):
    """To the precision of bf16, in which the GPU runs the encoder."""
    there, here = (TextClassifier.load(folder, device=device) for device in DEVICES)
    np.testing.assert_allclose(there.embed(TEXTS), here.embed(TEXTS), atol=0.02)
    np.testing.assert_allclose(there.predict_proba(TEXTS), here.predict_proba(TEXTS), atol=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"adversary": "pgd", "metric_loss": "triplet"},
        {"adversary": "freelb", "metric_loss": "supcon", "sampler": "random"},
        {"preset": "thorough", "max_length": 8},
    ],
    ids=str,
)
def test_a_classifier_that_is_trained_there_runs_anywhere(settings, encoder, tmp_path):
    classifier = TextClassifier(model=encoder, epochs=1, **settings).fit(*tiny.tickets())
    assert classifier._model.encoder.device.type == "cuda"
    classifier.save(tmp_path / "model")
    assert_the_devices_agree(tmp_path / "model")


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "mpnet", "modernbert", "t5"])
def test_a_vector_does_not_depend_on_the_other_texts_in_its_batch(kind, tmp_path):

    folder = tiny.save_encoder(tmp_path, kind, initializer_range=0.2)
    there, here = (tiny.load(folder, 64, name) for name in DEVICES)
    alone = np.vstack([here.embed([text]) for text in TEXTS])
    np.testing.assert_allclose(there.embed(TEXTS), alone, atol=0.03)


@pytest.mark.parametrize("command", ["distill", "export"])
def test_a_model_is_made_from_another(command, model, cli, tmp_path):
    arguments = [TRAIN] * (command == "distill")
    result = cli(command, model, *arguments, "--out", tmp_path / "made")
    assert result.status == 0, result.err
    assert_the_devices_agree(tmp_path / "made")


@pytest.mark.parametrize("kind", [FGM, PGD, FreeLB, AWP])
@pytest.mark.parametrize(
    ("dtype", "error"), [(None, 1e-3), (torch.float16, 0.03), (torch.bfloat16, 0.2)], ids=str
)
def test_an_adversary_gives_the_cpus_gradients(kind, dtype, error):
    ids, start = torch.tensor([[2, 9, 17, 3], [2, 40, 3, 0]]), tiny.model(initializer_range=0.3)

    def gradients(device, dtype):
        model, batch = copy.deepcopy(start).to(device), ids.to(device)
        scaler = torch.amp.GradScaler(device, init_scale=256.0, enabled=dtype == torch.float16)
        with torch.autocast(device, dtype, enabled=bool(dtype)):
            kind(model).backward(
                lambda: model(batch, batch > 0, labels=batch[:, 1] % 2).loss, scaler=scaler
            )
        scaler.unscale_(torch.optim.SGD(model.parameters()))
        return torch.cat([p.grad.flatten().cpu() for p in model.parameters()])

    there, here = gradients("cuda", dtype), gradients("cpu", None)
    assert (there - here).norm() < error * here.norm()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batched": False, "momentum": 0.5},
        {"batched": False, "workers": 2},
        {"strategy": "fedprox"},
        {"strategy": "scaffold"},
        {"strategy": "fednova"},
        {"strategy": "median", "liars": 1},
    ],
    ids=str,
)
def test_simulated_sites_reach_the_cpus_weights(options):
    there, here = (
        simulate(mlp(), sites(), test=sites()[1], rounds=3, device=device, **options)
        for device in DEVICES
    )
    weights = [run.model.cpu().state_dict() for run in (there, here)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_dropout_there_is_seeded_and_leaves_the_callers_random_state():
    model, data = mlp(nn.Dropout(0.5)), sites()
    before = torch.cuda.get_rng_state()
    runs = [simulate(model, data, rounds=2, workers=1, seed=seed) for seed in (0, 0, 1)]
    first, again, other = (run.model[1].weight for run in runs)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.cuda.get_rng_state())


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--strategy head-rounds --rounds 3",
        "--strategy fedavg --rounds 2",
        "--strategy scaffold --rounds 2 --lora 2",
    ],
)
def test_a_federated_text_model_scores_as_on_the_cpu(flags, encoder, cli, tmp_path):
    def accuracy(device):
        options = ("--model", encoder, "--sites", 2, "--device", device, "--json", *flags.split())
        result = cli(
            "federate", "simulate", TRAIN, "--test", TEST, "--out", tmp_path / device, *options
        )
        assert result.status == 0, result.err
        return json.loads(result.out)["accuracy"]

    assert accuracy("cuda") == pytest.approx(accuracy("cpu"), abs=0.06)
    assert_the_devices_agree(tmp_path / "cuda")


def test_torchrun_with_a_rank_on_each_gpu(encoder, tmp_path):
    options = ("--out", tmp_path / "model", "--model", encoder, "--epochs", 1)
    torchrun(torch.cuda.device_count(), "-m", "textkiln", "train", TRAIN, *options)
    assert_the_devices_agree(tmp_path / "model")


@pytest.mark.parametrize("engine", ["stanza", "spacy"])
def test_annotation_gives_the_cpus_tags(engine, request):
    model = request.getfixturevalue(f"{engine}_model")
    if engine == "spacy":
        pytest.importorskip("cupy")
    # spaCy's choice of device holds for the whole process, so the CPU goes first.
    here, there = (
        list(annotate(TEXTS, model=model, dependencies=True, device=device))
        for device in DEVICES[::-1]
    )
    assert np.mean([a == b for a, b in zip(here, there, strict=True)]) > 0.95
