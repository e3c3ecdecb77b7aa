import json
import shutil

import numpy as np
import pytest
from support import tiny
from support.hub import standing_in

from textkiln import TextClassifier, TextkilnError

NAME, TEST = "someone/their-model", tiny.TICKETS / "test.csv"
TEXTS = tiny.tickets("test")[0]


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with standing_in(
        shutil.copytree(model, tmp_path / "up"), tmp_path / "cache", monkeypatch
    ) as own:
        yield own


def test_a_name_gives_the_latest_model_and_a_revision_stays(hub, model, encoder):
    expected = TextClassifier.load(model).predict_proba(TEXTS)
    np.testing.assert_array_equal(TextClassifier.load(NAME).predict_proba(TEXTS), expected)
    TextClassifier("fast", model=encoder).fit(["a b", "c d"], ["x", "y"]).save(hub.folder)
    pinned, hub.main = f"{NAME}@{hub.main}", "b" * 40
    assert TextClassifier.load(NAME).classes_.tolist() == ["x", "y"]
    hub.requests.clear()
    np.testing.assert_array_equal(TextClassifier.load(pinned).predict_proba(TEXTS), expected)
    assert not hub.requests
    hub.failing["textkiln.json"] = 503
    assert TextClassifier.load(NAME).classes_.tolist() == ["x", "y"]


def test_commands_take_the_name(hub, cli, model):
    assert cli("predict", NAME, TEST).out == cli("predict", model, TEST).out
    compared = cli("evaluate", model, TEST, "--against", NAME, "--json")
    assert json.loads(compared.out)["against"]["difference"] == 0
    assert cli("train", TEST, "--from", NAME, "--out", "new").status == 0


def test_a_mistyped_path_is_not_asked_for(hub, tmp_path):
    (tmp_path / "models").mkdir()
    with pytest.raises(TextkilnError, match="is not a textkiln model"):
        TextClassifier.load("models/secret")
    assert not hub.requests


def test_a_repository_that_is_no_model_or_a_damaged_one_is_refused(hub):
    (hub.folder / "head.safetensors").write_bytes(b"damaged")
    with pytest.raises(TextkilnError, match="is damaged"):
        TextClassifier.load(NAME)
    (hub.folder / "textkiln.json").unlink()
    with pytest.raises(TextkilnError, match="gave no textkiln model"):
        TextClassifier.load("someone/else")
