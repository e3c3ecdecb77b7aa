import re
import runpy
from pathlib import Path

import pytest
from support.tiny import ROOT

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["plain_loop.py", "with_lightning.py", "with_trainer.py"])
def test_text_examples(name, example, encoder):
    assert re.search(r"loss \d\.\d{3}\n$", example(name, "--model", encoder, "--epochs", "1"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_two_lines_are_all_that_the_lightning_example_changes(example, encoder, tmp_path):
    source = (ROOT / "examples" / "with_lightning.py").read_text()
    plain, changed = re.subn(r"\S.*# Was: ", "", re.sub("from textkiln.*", "", source))
    assert changed == 2
    (tmp_path / "plain.py").write_text(plain)
    assert "loss" in example(tmp_path / "plain.py", "--model", encoder, "--epochs", "1")


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_image_retrieval(example):
    out = example("image_retrieval.py", "--epochs", "1", "--seeds", "1", "--test-images", "500")
    recalls = [float(value) for value in re.findall(r"recall@1: (\S+)", out)]
    assert len(recalls) == 2
    assert min(recalls) > 50


def test_federated_lora(example, encoder):
    out = example("federated_lora.py", "--model", encoder, "--rounds", "2")
    assert "round 2: accuracy" in out
    assert float(re.search(r"sends (\S+)%", out)[1]) < 30


def test_a_strategy_in_under_30_lines(example):
    assert len((ROOT / "examples" / "federated_strategy.py").read_text().splitlines()) < 30
    assert float(re.search(r"accuracy (\S+)%", example("federated_strategy.py"))[1]) > 85
