import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import tiny

from textkiln import TextClassifier
from textkiln.model.folder import load_model

TEXTS, LABELS = tiny.tickets()
FIRST, *_, LAST = sorted(set(LABELS))
TABLE = pd.DataFrame({"text": "unused", "words": TEXTS, "label": "unused", "queue": LABELS})


@pytest.fixture(scope="module")
def earlier(encoder, tmp_path_factory):
    """It has learnt its rows by heart, and lacks the last class."""
    rows, folder = TABLE[TABLE.queue != LAST], tmp_path_factory.mktemp("earlier")
    source = shutil.copytree(encoder, folder / "encoder")
    own = TextClassifier(model=source, epochs=8, lr=3e-3, balance=0).fit(
        rows[["words"]], rows.queue
    )
    assert own.trained_on_ != "none"
    own._model = own._model.with_columns({"label_column": "queue"})
    own.save(folder / "model")
    return folder / "model"


@pytest.fixture
def update(cli, earlier, tmp_path):
    TABLE[TABLE.queue != FIRST].to_csv(tmp_path / "rows.csv", index=False)
    return lambda *flags, out="new", start=earlier: cli(
        "train", tmp_path / "rows.csv", "--from", start, "--out", tmp_path / out, *flags
    )


def test_only_the_head_is_solved_again_and_the_changes_are_told(update, earlier, tmp_path):
    result = update()
    old, new = load_model(earlier), load_model(tmp_path / "new")
    assert new.encoder.whole().digest() == old.encoder.whole().digest()
    assert (new.columns, new.recipe.balance, new.trained_on) == (old.columns, 0, "typos")
    texts = TABLE.words[TABLE.queue != FIRST].tolist()
    changed = (np.array(old.predict(texts)) != new.predict(texts)).sum()
    assert changed >= LABELS.count(LAST) - 2
    assert f"The answer changed for {changed} of {len(texts)} training texts." in result.out
    assert f"Classes added: {LAST!r}.\nClasses retired: {FIRST!r}." in result.out


def test_the_estimate_is_of_the_pretrained_encoder_however_often_it_is_updated(
    update, cli, earlier, tmp_path
):
    flags = ("--model", earlier.parent / "encoder", "--preset", "fast", "--balance", 0, "--json")
    flags += ("--text", "words", "--label", "queue", "--out", tmp_path / "frozen")
    honest = json.loads(cli("train", tmp_path / "rows.csv", *flags).out)["estimate"]
    assert json.loads(update("--json").out)["estimate"] == honest
    assert (
        json.loads(update("--json", out="third", start=tmp_path / "new").out)["estimate"] == honest
    )


def test_without_the_pretrained_encoder_the_estimate_is_a_floor(update, earlier):
    (source := earlier.parent / "encoder").rename(away := earlier.parent / "away")
    try:
        result = update("--json")
    finally:
        away.rename(source)
    assert json.loads(result.out)["estimate"]["interval"][1] == 1
    assert "The estimate is a floor" in result.err


def test_a_flag_counts_even_if_it_repeats_its_default(update, earlier, tmp_path):
    assert update("--balance", 1, "--epochs", 1).status == 0
    new = load_model(tmp_path / "new")
    assert new.recipe.balance == 1
    assert new.encoder.whole().digest() != load_model(earlier).encoder.whole().digest()


@pytest.mark.parametrize("release", ["ae5d9c6", "8242f3c"])
def test_a_stored_model_can_be_updated_and_stays_as_it_is(release):
    old = TextClassifier.load(tiny.FIXTURES / release / "model")
    before, new = old.predict_proba(TEXTS), old.update(TEXTS, [own.upper() for own in LABELS])
    assert new.score(TEXTS, [own.upper() for own in LABELS]) > 0.9
    assert new.changes_["changed"] == len(TEXTS)
    np.testing.assert_array_equal(old.predict_proba(TEXTS), before)


def test_what_cannot_be_updated_is_refused_by_cause(update, encoder):
    assert "Leave out --model" in update("--model", encoder).err
    assert (
        "Update the model that"
        in update("--text", "words", start=tiny.FIXTURES / "ae5d9c6" / "exported").err
    )
