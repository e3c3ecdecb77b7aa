import random
from types import SimpleNamespace

import pytest
import torch
from support import tiny

from textkiln import TextClassifier
from textkiln.encoders import defaults
from textkiln.fitting.budget import Budget
from textkiln.fitting.material import Material
from textkiln.fitting.rows import Rows
from textkiln.model.recipe import Recipe

TEXTS, LABELS = tiny.tickets()
BASE = round(defaults.BASE_WEIGHTS)


def budget(count, tokens, device="cpu", labels=LABELS * 50, **settings):
    rows = Rows.of(Material((TEXTS * 50)[:count], labels[:count]), Recipe(**settings))
    counter = SimpleNamespace(
        device=torch.device(device), windows_of=lambda texts: [[[0] * tokens] for _ in texts]
    )
    return Budget.of(rows, counter)


def test_more_or_longer_texts_afford_smaller_encoders():
    sizes = [(200, 20), (200, 250), (5000, 250)]
    assert [min(budget(*size).most_weights // BASE, 2) for size in sizes] == [2, 0, 0]
    assert budget(5000, 250, "cuda").most_weights > BASE


def test_thorough_trains_as_long_as_it_can_afford_but_never_less_than_a_floor():
    own = budget(5000, 15, preset="thorough")
    assert own.epochs(10**6, 5000) == 2.5
    assert 1 < own.epochs(BASE, 5000) < 2.5
    assert own.epochs(100 * BASE, 5000) == 1
    assert budget(200, 999, preset="thorough").epochs(BASE, 200) == 2
    assert budget(200, 999, preset="thorough", epochs=7).epochs(BASE, 200) == 7
    assert budget(200, 20).epochs(BASE, 200) == 4


@pytest.mark.parametrize(
    ("tokens", "classes", "settings", "adversary"),
    [
        (20, 10, {}, "fgm"),
        (20, 11, {}, "none"),
        (100, 2, {}, "fgm"),
        (100, 11, {"preset": "thorough"}, "fgm"),
        (100, 11, {"adversary": "fgm"}, "fgm"),
        (20, 2, {"adversary": "none"}, "none"),
    ],
)
def test_fgm_is_on_only_where_it_can_pay(tokens, classes, settings, adversary):
    labels = [f"class {n % classes}" for n in range(200)]
    assert budget(200, tokens, labels=labels, **settings).recipe.adversary == adversary


@pytest.mark.parametrize(("count", "repeats", "runs"), [(240, 9, 2), (120, 9, 3), (240, 1, 3)])
def test_long_texts_get_one_trial_if_enough_rows_judge_it(count, repeats, runs, encoder, caplog):
    rng, words = random.Random(0), sorted({word for text in TEXTS for word in text.split()})
    texts = [" ".join(rng.choices(words, k=6 * repeats)) for _ in range(count)]
    with caplog.at_level("INFO", "textkiln"):
        fitted = TextClassifier(model=encoder, epochs=0.1, lr=0).fit(
            texts, [n % 2 for n in range(count)]
        )
    assert sum("ine-tuning on" in line for line in caplog.messages) == runs
    assert fitted.estimate_["rows"] == count // (4 - runs)


@pytest.mark.parametrize(
    ("device", "generous"), [("cpu", [False, False, True]), ("cuda", [False, True, True])]
)
def test_a_gpu_gives_the_default_preset_the_base_encoders(device, generous):
    presets = ("fast", "standard", "thorough")
    assert [budget(200, 20, device, preset=own).generous for own in presets] == generous


@pytest.mark.parametrize(
    ("preset", "work", "tried"),
    [("thorough", 1e15, True), ("thorough", 1, False), ("standard", 1e15, False)],
)
def test_base_encoders_are_loaded_only_if_they_can_be_used(
    preset, work, tried, encoder, tmp_path, monkeypatch
):
    base = str(tiny.save_encoder(tmp_path, "mpnet"))
    for name in ("ENGLISH_ENCODER", "ENTAILMENT_ENCODER", "BASE_ENTAILMENT_ENCODER"):
        monkeypatch.setattr(defaults, name, str(encoder))
    monkeypatch.setattr(defaults, "OTHER_ENGLISH_ENCODERS", ())
    monkeypatch.setattr(defaults, "BASE_ENGLISH_ENCODERS", [base if tried else "/gone"])
    monkeypatch.setattr("textkiln.fitting.budget._CPU", work)
    fitted = TextClassifier(preset, epochs=0).fit(TEXTS, LABELS)
    assert (base in [own["encoder"] for own in fitted._model.provenance["candidates"]]) == tried
