from itertools import islice

import datasets
import pytest
import torch
from support import loops
from torch.testing import assert_close
from transformers import TrainingArguments

from textkiln import FGM
from textkiln.integrations.lightning import PKDataLoader
from textkiln.integrations.trainer import AdversarialTrainer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("accumulate", [1, 2, 3])
def test_plain_loop_lightning_and_trainer_agree(accumulate, tmp_path):
    expected = loops.plain(accumulate)
    assert_close(loops.fit_lightning(loops.Module(accumulate), tmp_path / "a"), expected)
    assert_close(loops.fit_trainer(tmp_path / "b", accumulate), expected)


def test_the_comparison_would_notice_a_missing_attack():
    with pytest.raises(AssertionError):
        assert_close(loops.plain(adversary=lambda model: FGM(model, 0.0)), loops.plain())


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_resumes_within_and_between_epochs(workers, tmp_path):
    expected = loops.fit_lightning(loops.Module(2, workers), tmp_path)
    for step in (1, 4, 6):
        resume = tmp_path / f"step={step}.ckpt"
        resumed = loops.fit_lightning(loops.Module(2, workers), tmp_path / str(step), resume)
        assert_close(resumed, expected, msg=lambda text, step=step: f"step {step}: {text}")


def test_lightning_resumes_from_an_end_of_epoch_checkpoint(tmp_path):
    expected = loops.fit_lightning(loops.Module(2), tmp_path, every=None)
    resumed = loops.fit_lightning(loops.Module(2), tmp_path / "a", tmp_path / "step=4.ckpt")
    assert_close(resumed, expected)


@pytest.mark.parametrize("hook", ["inherited", "replaced", "extended"])
def test_lightning_steps_epoch_and_plateau_schedulers(hook, tmp_path):
    class Scheduled(loops.Module):
        def configure_optimizers(self):
            optimizer, by_epoch = loops.optimisation(self.model)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=1)
            return [optimizer], [by_epoch, plateau]

        def on_train_epoch_start(self):
            self.log("val_loss", 1.0)

    class Overriding(Scheduled):
        def on_train_epoch_end(self):
            if hook == "extended":
                super().on_train_epoch_end()

    module = (Scheduled if hook == "inherited" else Overriding)(1)
    loops.fit_lightning(module, tmp_path, every=None)
    assert module.optimizers().param_groups[0]["lr"] == pytest.approx(0.1 * (0.9 * 0.1) ** 2)


def test_trainer_resumes_within_and_between_epochs(tmp_path):
    expected = loops.fit_trainer(tmp_path, 2)
    for step in (1, 4, 6):
        assert_close(
            loops.fit_trainer(tmp_path / "a", 2, tmp_path / f"checkpoint-{step}"), expected
        )


def test_trainer_says_when_it_cannot_draw_its_batches(tmp_path, caplog):
    arguments = TrainingArguments(str(tmp_path), max_steps=1, use_cpu=True)
    stream = datasets.Dataset.from_list(loops.ROWS).to_iterable_dataset()
    trainer = AdversarialTrainer(
        loops.network(), arguments, train_dataset=stream, samples_per_class=4
    )
    trainer.train()
    assert "no P x K batches" in caplog.text
    trainer.train_dataset, arguments.train_sampling_strategy = loops.ROWS, "group_by_length"
    trainer.get_train_dataloader()
    assert "take the place of train_sampling_strategy" in caplog.text


@pytest.mark.parametrize("done", [3, 8])
def test_a_pk_loader_resumes_in_a_loop_that_names_no_epoch(done):
    whole, first, second = (PKDataLoader(range(32), loops.sampler()) for _ in range(3))
    drawn = list(islice(first, done))
    second.load_state_dict(first.state_dict())
    assert second.state_dict() == first.state_dict()
    drawn += [*second, *second]
    assert_close(drawn[:16], [*whole, *whole])
