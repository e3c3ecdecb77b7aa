"""Learning works, shown with a pretrained model on rows that it never trained on.

The head's n-grams classify the tickets whatever the encoder does, so these judge the embeddings.
"""

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import average_precision_score
from support.tiny import TICKETS, tickets
from torch.nn import functional

from textkiln import FGM, TextClassifier
from textkiln.federated import image_model, partition, read_idx, simulate

pytestmark = pytest.mark.accuracy
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def held_out_precision(classifier):
    """Mean average precision, when each test ticket looks for the others of its class."""
    texts, labels = tickets("test")
    vectors = classifier.set_params(repair=False).embed(texts)
    others = ~np.eye(len(texts), dtype=bool)
    same = np.array(labels)[:, None] == np.array(labels)
    rows = zip(same, vectors @ vectors.T, others, strict=True)
    return np.mean([average_precision_score(right[keep], near[keep]) for right, near, keep in rows])


@pytest.fixture(scope="module")
def frozen():
    return TextClassifier("fast", model=MINILM).fit(*tickets())


@pytest.mark.slow
def test_fine_tuning_improves_the_embeddings(frozen):
    tuned = TextClassifier("standard", model=MINILM).fit(*tickets())
    assert held_out_precision(tuned) > held_out_precision(frozen) + 0.03


def test_fgm_raises_the_loss_more_than_noise_of_the_same_norm(frozen):
    encoder = transformers.AutoModel.from_pretrained(MINILM).eval()
    texts, labels = tickets("test")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    classes = torch.tensor([list(frozen.classes_).index(label) for label in labels])
    known, known_labels = frozen.embed(tickets()[0]), np.array(tickets()[1])
    centres = torch.tensor(np.stack([known[known_labels == c].mean(0) for c in frozen.classes_]))
    losses, words = [], []

    def compute_loss():
        pooled = (encoder(**batch).last_hidden_state * mask).sum(1)
        logits = 16 * functional.normalize(pooled) @ functional.normalize(centres).T
        losses.append(functional.cross_entropy(logits, classes, reduction="none"))
        return losses[-1].mean()

    # The layer after the word table shows what the adversary really added.
    encoder.embeddings.LayerNorm.register_forward_pre_hook(lambda _, x: words.append(x[0].detach()))
    FGM(encoder, 0.3).backward(compute_loss)
    norms = (words[1] - words[0]).flatten(1).norm(dim=1)
    np.testing.assert_allclose(norms, 0.3, rtol=1e-3)

    noise = torch.randn(words[0].shape, generator=torch.Generator().manual_seed(0)) * mask
    noise *= 0.3 / noise.flatten(1).norm(dim=1)[:, None, None]
    encoder.get_input_embeddings().register_forward_hook(lambda _, __, output: output + noise)
    compute_loss()
    clean, attacked, noisy = (loss.detach() for loss in losses)
    assert (attacked > clean).all()
    assert (attacked - clean).mean() > 10 * (noisy - clean).abs().mean()


@pytest.mark.slow
def test_rounds_on_text_improve_on_their_start(frozen, cli, tmp_path):
    data = (TICKETS / "train.csv", "--site-column", "site", "--test", TICKETS / "test.csv")
    flags = ("--model", MINILM, "--strategy", "fedavg", "--rounds", 3, "--workers", 1)
    assert cli("federate", "simulate", *data, *flags, "--out", tmp_path / "model").status == 0
    federated = TextClassifier.load(tmp_path / "model")
    assert held_out_precision(federated) > held_out_precision(frozen) + 0.03


@pytest.mark.parametrize("batched", [True, False])
def test_rounds_on_images_improve_on_their_start(public_data, batched):
    images, digits = (part[:6000] for part in read_idx(public_data / "mnist"))
    test = read_idx(public_data / "mnist", "test")
    # A site sees few digits, and alone would stay below 50%.
    sites = [(images[rows], digits[rows]) for rows in partition(digits, 10, "dirichlet", alpha=0.1)]
    model = image_model("2nn")
    result = simulate(model, sites, rounds=5, workers=1, batched=batched)
    start, end = ((m(test[0]).argmax(1) == test[1]).float().mean() for m in (model, result.model))
    assert start < 0.2
    assert end > 0.65
