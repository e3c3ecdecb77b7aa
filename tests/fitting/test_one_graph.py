import json
import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from support import tiny
from tokenizers import Tokenizer

from textkiln import TextClassifier
from textkiln.encoders.combined import Combined
from textkiln.encoders.sentence_transformers import Usage
from textkiln.fitting.one_graph import head
from textkiln.fitting.one_graph.export import export_graph
from textkiln.fitting.one_graph.graph import IDS, Graph
from textkiln.heads.head import FEATURES, Head, Term
from textkiln.heads.terms.base import Basis
from textkiln.heads.terms.linear import Linear
from textkiln.model.folder import load_model
from textkiln.model.vocabulary import Spelling
from textkiln.tasks.links import OpenSoftmax, Sigmoid, Softmax

TEXTS, TEST = tiny.tickets()[0], [*tiny.tickets("test")[0], "", "what is [SEP] for"]
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(6, 4)).astype(np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


def run(folder, texts=TEST):
    encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = {
        "input_ids": [e.ids for e in encoded],
        "attention_mask": [e.attention_mask for e in encoded],
    }
    [found] = session.run(["probabilities"], {n: np.array(v, np.int64) for n, v in inputs.items()})
    return found, json.loads(session.get_modelmeta().custom_metadata_map["labels"])


def at_vectors(build, width):
    graph = Graph()
    stored = graph.finished(
        {"out": (build(graph, graph.Gather(VECTORS, graph.Squeeze(IDS, [1]))), width)}
    )
    ids = np.arange(len(VECTORS))[:, None]
    return onnxruntime.InferenceSession(stored).run(None, {IDS: ids, "attention_mask": ids})[0]


@pytest.mark.parametrize("kind", [own for own in FEATURES.values() if issubclass(own, Basis)])
def test_every_term_of_the_embedding_is_exact(kind):
    parts = {"vectors": VECTORS[:5], "means": VECTORS[:3] / 2, "sharpness": 3, "spread": 0.7}
    basis = kind(**{name: parts[name] for name in kind.__dataclass_fields__})
    expected = basis(VECTORS)
    found = at_vectors(lambda *own: head.features(basis, *own), expected.shape[1])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "link",
    [Softmax(0.2), Sigmoid(0.2, 0.5), *(OpenSoftmax(0.2, 0.6, 0.1, own) for own in (False, True))],
)
def test_every_link_is_exact(link):
    expected = link(VECTORS)
    found = at_vectors(lambda g, scores: head.probabilities(g, link, scores, 4), expected.shape[1])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_command_writes_a_graph_that_agrees_as_it_says(cli, model, tmp_path):
    flags = ("--one-graph", "--check", tiny.TICKETS / "train.csv", "--out", tmp_path / "graph")
    said = float(re.search(r"held-out texts .* ([\d.]+)%", cli("export", model, *flags).out)[1])
    onnx.checker.check_model(tmp_path / "graph" / "model.onnx")
    (found, labels), source = run(tmp_path / "graph"), load_model(model)
    assert labels == source.labels
    assert said > 85
    # The tiny encoder knows little, so this rests on the guess at the n-grams.
    assert np.mean(found.argmax(axis=1) == source.probabilities(TEST).argmax(axis=1)) > 0.8
    assert "textkiln graph" in cli("predict", tmp_path / "graph", tiny.TICKETS / "test.csv").err


@pytest.mark.parametrize("int8", [False, True])
def test_a_student_is_exact_but_for_repair(int8, model, tmp_path):
    student = TextClassifier.load(model).distill(TEXTS[::4])._model
    student = replace(student, spelling=Spelling(), span=None)
    export_graph(student, tmp_path / "graph", int8, ())
    expected = student.probabilities(TEST)
    np.testing.assert_allclose(run(tmp_path / "graph")[0], expected, atol=0.05 if int8 else 1e-4)
    np.testing.assert_allclose(run(tmp_path / "graph", [""])[0][0], expected[-2], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("same_tokens", [True, False])
def test_two_encoders_each_get_their_prompt(same_tokens, model, tmp_path):
    source = load_model(model)
    first, second = source.encoder.whole(), load_model(model).encoder.whole()
    first = type(first)(first.model, first.tokenizer, first.spec, Usage(prompt="my order: "))
    if not same_tokens:
        second.tokens.tokenizer.add_tokens(["zzzz"])
    weights = RNG.normal(size=(2 * first.width + 1, len(source.labels))).astype(np.float32)
    parts = {"encoder": Combined([first, second], [0.6, 0.8]), "spelling": Spelling(), "span": None}
    source = replace(source, head=Head([Term(Linear(), weights)], Softmax()), **parts)
    if not same_tokens:
        with pytest.raises(ValueError, match="real texts"):
            export_graph(source, tmp_path / "graph", False, ())
    export_graph(source, tmp_path / "graph", False, TEXTS)
    error = np.abs(run(tmp_path / "graph")[0] - source.probabilities(TEST)).mean()
    assert error < 1e-5 if same_tokens else 1e-5 < error < 0.01


def test_too_few_texts_are_refused(cli, model, tmp_path):
    (few := tmp_path / "few.txt").write_text("one text\nand another\n")
    result = cli("export", model, "--one-graph", "--check", few, "--out", tmp_path / "graph")
    assert "--check has 2 distinct texts" in result.err
