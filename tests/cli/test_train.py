import signal

import pytest
from safetensors.torch import load_file
from support.processes import finish, start, wait_until
from support.ranks import on_ranks
from support.tiny import TICKETS
from torch.testing import assert_close

DATA = TICKETS / "train.csv"


def weights(folder):
    return load_file(folder / "model.safetensors") | load_file(folder / "head.safetensors")


def test_it_says_what_it_found(cli, encoder, tmp_path):
    options = ("--model", encoder, "--preset", "fast", "--max-length", 8, "--windows", 1)
    (tmp_path / "data.csv").write_text("Body,Topic\n" + "my " * 7 + ",x\n" + "my " * 6 + ",y\n,y\n")
    result = cli("train", tmp_path / "data.csv", "--out", tmp_path / "model", *options)
    assert result.status == 0
    assert "2 rows in 2 classes" in result.out
    for part in (
        "'Body'",
        "'Topic'",
        "empty text: line 4",
        "one row",
        "1 of 2 texts are too long",
    ):
        assert part in result.err


@pytest.mark.slow
def test_a_run_that_is_interrupted_then_killed_resumes_to_the_same_model(cli, encoder, tmp_path):
    command = ("train", DATA, "--model", encoder, "--epochs", 5, "--out")
    assert cli(*command, tmp_path / "unbroken").status == 0
    folder, checkpoint = tmp_path / "model", tmp_path / "model.textkiln-checkpoint"

    def launch():
        return start("-m", "textkiln", *command, folder, "--checkpoint-seconds", 0, "--resume")

    process = launch()
    wait_until(checkpoint.exists, process)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    assert (process.returncode, "--resume" in err, "Traceback" in err) == (130, True, False)

    process, written = launch(), checkpoint.stat().st_mtime_ns
    wait_until(lambda: checkpoint.stat().st_mtime_ns != written, process)
    process.kill()
    process.communicate()
    assert not folder.exists()

    assert "other data or settings" in cli(*command, folder, "--resume", "--seed", 1).err
    assert "Resuming after step" in cli(*command, folder, "--resume").err
    assert_close(weights(folder), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert not checkpoint.exists()


def test_a_nan_loss_saves_no_model(cli, encoder, tmp_path):
    result = cli("train", DATA, "--out", tmp_path / "model", "--model", encoder, "--lr", 1e30)
    assert result.status == 2
    assert "loss became nan" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_two_ranks_write_one_model_and_one_of_them_speaks(cli, encoder, tmp_path):
    arguments = ("train", DATA, "--out", tmp_path / "model", "--model", encoder, "--epochs", 1)
    first, second = on_ranks(2, "textkiln", *arguments)
    assert ("Trained on 216 rows" in first, second) == (True, "")
    assert cli("evaluate", tmp_path / "model", TICKETS / "test.csv", "--no-repair").status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "no file missing.csv"),
        ([DATA, "--preset", "best"], "standard"),
        ([DATA, "--epochs=-1"], "epochs"),
        ([DATA, "--augment", "poems"], "typos"),
        ([DATA, "--model", TICKETS], "Cannot load the encoder"),
        ([DATA, "--colour"], "--colour"),
    ],
)
def test_a_mistake_exits_2_with_one_message(arguments, message, cli, tmp_path):
    result = cli("train", *arguments, "--out", tmp_path / "model")
    assert (result.status, result.out, result.err.count("Error: ")) == (2, "", 1)
    assert message in result.err


def test_a_full_folder_is_refused_before_any_work(cli, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    result = cli("train", DATA, "--out", tmp_path)
    assert (result.status, result.err.count("\n")) == (2, 1)


def test_help_loads_no_heavy_library():
    code = (
        "import sys, textkiln.cli.app as app; app.run(['--help']); app.run(['train', '--help']);"
        "print({'torch', 'numpy', 'sklearn', 'transformers'} & set(sys.modules))"
    )
    assert finish(start("-c", code)).endswith("set()\n")
