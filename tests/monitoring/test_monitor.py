import json
import re
from collections import Counter

import pytest
from support import tiny
from support.network import write_table
from support.off_topic import MINILM, OFF_TOPIC

from textkiln import TextClassifier

ASKED, RIGHT = tiny.tickets("test")


@pytest.fixture
def monitor(cli, tmp_path):
    def run(folder, texts, *flags):
        write_table(tmp_path / "traffic.csv", [("text",), *zip(texts)])
        return json.loads(cli("monitor", folder, tmp_path / "traffic.csv", "--json", *flags).out)

    return run


@pytest.mark.accuracy
def test_the_estimate_follows_the_share_of_off_topic_texts(monitor, tmp_path):
    classifier = TextClassifier("fast", model=MINILM).fit(*tiny.tickets())
    classifier.save(folder := tmp_path / "model")
    clean, accuracy = monitor(folder, ASKED), classifier.score(ASKED, RIGHT)
    assert clean["estimated_accuracy"] == pytest.approx(accuracy, abs=0.08)
    assert clean["trusted"]
    assert "no need" in clean["advice"]

    mixed, share = monitor(folder, ASKED + 4 * OFF_TOPIC), 80 / (len(ASKED) + 80)
    assert mixed["estimated_accuracy"] == pytest.approx(accuracy * (1 - share), abs=0.1)
    assert mixed["unfamiliar"] == pytest.approx(share, abs=0.1)
    assert not mixed["trusted"]
    assert "Label more" in mixed["advice"]
    assert len(set(mixed["examples"]) & set(OFF_TOPIC)) >= 17


def test_the_class_that_grew_comes_first(monitor, model):
    texts, labels = tiny.tickets()
    more = [text for text, label in zip(texts, labels, strict=True) if label == "delivery"]
    first = monitor(model, texts + 10 * more)["classes"][0]
    assert first["label"] == "delivery"
    assert first["training"] == pytest.approx(Counter(labels)["delivery"] / len(labels), abs=1e-3)
    assert first["now"] > 0.5


def test_few_texts_are_not_trusted_and_blank_ones_do_not_count(monitor, model):
    found = monitor(model, [*ASKED[:5], " "])
    assert (found["texts"], found["trusted"]) == (5, False)
    assert "only 5 texts" in found["doubts"][0]


@pytest.mark.parametrize(("name", "cause"), [("model", "earlier release"), ("several", "several")])
def test_a_model_that_cannot_tell_unfamiliar_texts_says_so(name, cause, monitor):
    found = monitor(tiny.FIXTURES / "8242f3c" / name, ASKED)
    assert (found["unfamiliar"], found["trusted"]) == (None, False)
    assert cause in found["doubts"][0]


def test_the_page_shows_texts_as_text(monitor, model, tmp_path):
    found = monitor(model, [*ASKED, "<script>包</script>"], "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert f"{found['estimated_accuracy']:.0%}</b>" in page
    assert "&lt;script&gt;包" in page
    assert "<script" not in page


def test_train_prints_the_same_figure_for_its_unlabelled_texts(cli, encoder, tmp_path):
    test, out = tiny.TICKETS / "test.csv", tmp_path / "model"
    flags = ("--model", encoder, "--preset", "fast", "--no-repair", "--unlabelled", test)
    said = cli("train", tiny.TICKETS / "train.csv", "--out", out, *flags).out
    found = json.loads(cli("monitor", out, test, "--json").out)["estimated_accuracy"]
    printed = re.search(r"unlabelled texts it is about (\d+)%", said)[1]
    # Training leaves out the texts that it has a label for.
    assert int(printed) == pytest.approx(100 * found, abs=2)
