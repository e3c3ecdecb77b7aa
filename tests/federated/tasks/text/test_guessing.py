"""Trying candidates in a known sentence, against a small site's summary."""

import numpy as np
import pytest
from support import tiny
from support.network import write_table

from textkiln.federated.backends.summary_file import SummaryFile
from textkiln.federated.summary import symmetric
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.plan import TextPlan

ROWS = list(zip(*tiny.tickets(), strict=True))[:30]
CASES = [
    ("my pin is {} and it does not work", "4821", [f"48{n:02}" for n in range(100)]),
    ("my surname is {}", "Okafor", ["Smith", "Novak", "Okafor", "Pemberton", "Tanaka"]),
    ("this is mrs {} again", "brown", ["jones", "brown", "garcia", "lindqvist"]),
]


def summary_with(text, cli, encoder, folder):
    write_table(folder / "rows.csv", [("text", "label"), *ROWS, (text, "login")])
    command = ("federate", "summarize", folder / "rows.csv", "--model", encoder)
    assert cli(*command, "--out", folder / "summary").status == 0
    return SummaryFile.load(folder / "summary").summary("0/summarize")


def fitting(summary, sentence, candidates, source):
    """Those whose features lie in the span of the site's rows."""
    draft, encoders = TextPlan(model=source, summary_version=3, windows=16), Encoders("cpu")
    encoder = encoders[draft.spec]
    texts = list(map(sentence.format, candidates))
    features = draft.measured(encoders).features(encoder.width)
    tried = features(texts, encoder.embed(texts))
    values, vectors = np.linalg.eigh(symmetric(summary.products, features.count))
    outside = np.linalg.norm(tried @ vectors[:, values < 1e-4], axis=1)
    return [candidates[n] for n in np.flatnonzero(outside < 0.01)]


@pytest.mark.parametrize(("sentence", "secret", "candidates"), CASES)
def test_no_candidate_fits(sentence, secret, candidates, cli, encoder, tmp_path, monkeypatch):
    summary = summary_with(sentence.format(secret), cli, encoder, tmp_path)
    assert fitting(summary, sentence, candidates, encoder) == []
    other = summary_with(sentence.format(candidates[0]), cli, encoder, tmp_path)
    np.testing.assert_array_equal(summary.products, other.products)

    monkeypatch.setattr(TextPlan, "shared", lambda _, texts, *__: texts)
    summary = summary_with(sentence.format(secret), cli, encoder, tmp_path)
    assert fitting(summary, sentence, candidates, encoder) == [secret]


def test_a_simulated_site_withholds_the_same(cli, encoder, tmp_path):
    def head(text):
        write_table(tmp_path / "rows.csv", [("text", "label"), *ROWS, (text, "login")])
        command = ("federate", "simulate", tmp_path / "rows.csv", "--sites", 2, "--model", encoder)
        assert cli(*command, "--out", tmp_path / "model").status == 0
        return (tmp_path / "model/head.safetensors").read_bytes()

    assert head("I am Okafor, pin 4821") == head("I am Novak, pin 9073") != head("I am here")
