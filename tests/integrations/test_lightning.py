"""Modules that were written without textkiln, and mistakes in adding it."""

from functools import partial

import lightning
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from support.launchers import QUIET, ROWS, Network, Plain, by_hand, loader, sgd
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchmetrics import CatMetric, MeanMetric

from textkiln import AWP, FGM, PGD, TextkilnError
from textkiln.integrations.lightning import AdversarialCallback, AdversarialModule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BATCHES = DataLoader(ROWS[:16], 4)


def fit(module, *callbacks, batches=BATCHES, resume=None, **options):
    trainer = lightning.Trainer(callbacks=list(callbacks), **{"max_epochs": 1} | QUIET | options)
    trainer.fit(module, batches, ckpt_path=resume)
    return trainer


def weights(module):
    return [parameter.detach() for parameter in module.parameters()]


def test_only_the_clean_pass_is_recorded():
    class Recording(Plain):
        def __init__(self):
            super().__init__(Network())
            self.mean, self.every, self.losses = MeanMetric(), CatMetric(), []

        def training_step(self, batch, number):
            loss = super().training_step(batch, number)["loss"]
            self.losses.append(loss.item())
            self.mean(loss.detach()), self.every(loss.detach())
            self.log("loss", loss, on_epoch=True, batch_size=4)
            self.log("mean", self.mean, on_step=True, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    plain, attacked = Recording(), Recording()
    expected = fit(plain).callback_metrics
    assert fit(attacked, AdversarialCallback(PGD)).callback_metrics == expected
    assert attacked.losses == plain.losses == attacked.every.compute().tolist()


@pytest.mark.parametrize("kind", ["fgm", "awp"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_with_accumulation_and_clipping(precision, kind):
    scaler = torch.amp.GradScaler("cpu", 256.0) if precision == "16-mixed" else None
    module, make = Plain(Network()), partial(FGM if kind == "fgm" else AWP, epsilon=0.3)
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0}
    fit(
        module,
        AdversarialCallback(make),
        plugins=MixedPrecision(precision, "cpu", scaler),
        **options,
    )
    steps = [[rows] for _, rows in module.model.seen]
    assert_close(weights(module), by_hand(steps, kind, 2, 1.0), atol=0.01, rtol=0)


def test_a_skipped_batch_a_failure_and_a_second_fit():
    class Picky(Plain):
        def training_step(self, batch, number):
            if number == 2 and len(calls := self.__dict__.setdefault("calls", set())) < 2:
                calls.add(len(calls))
                assert len(calls) < 2, "out of memory"
            return None if number == 1 else super().training_step(batch, number)

    module, callback = Picky(Network()), AdversarialCallback(partial(AWP, epsilon=0.3))
    with pytest.raises(AssertionError, match="out of memory"):
        fit(module, callback)
    assert_close(weights(module), by_hand([[[0, 1, 2, 3]]], "awp"))
    trainer = fit(module, callback)
    assert "training_step" not in vars(trainer.strategy)


def test_awp_starts_at_the_trainers_step_also_after_resuming(tmp_path):
    callback, whole = AdversarialCallback(partial(AWP, start_step=6)), Plain(Network())
    fit(whole, callback, max_epochs=2)
    fit(first := Plain(Network()), callback).save_checkpoint(tmp_path / "first.ckpt")
    fit(plain := Plain(Network()))
    assert_close(weights(first), weights(plain), atol=0, rtol=0)
    fit(resumed := Plain(Network()), callback, max_epochs=2, resume=tmp_path / "first.ckpt")
    assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    fit(plain)
    assert not torch.equal(weights(plain)[1], weights(whole)[1])


def test_a_users_own_epoch_wins_over_lightnings():
    class Setting(Plain):
        def on_train_epoch_start(self):
            self.trainer.train_dataloader.batch_sampler.set_epoch(40 + self.current_epoch // 2)

    module, expected = Setting(Network()), []
    fit(module, batches=loader(ROWS), max_epochs=3)
    for epoch in (40, 40, 41):
        (sampler := loader(ROWS).batch_sampler).set_epoch(epoch)
        expected += sampler
    assert [rows for _, rows in module.model.seen] == expected


class Own(AdversarialModule):
    def __init__(self, lr=0.5, **options):
        super().__init__(**options)
        self.save_hyperparameters()
        self.model = Network()

    def compute_loss(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return sgd(self)


def test_a_training_step_that_hides_ours_is_refused():
    class Hiding(Own):
        def training_step(self, batch, batch_idx):
            return self.compute_loss(batch)

    class Behind(Plain, AdversarialModule):
        pass

    class InFront(AdversarialModule, Plain):
        def __init__(self):
            Plain.__init__(self, Network())
            self.automatic_optimization, self._accumulate, self._make_adversary = False, 1, FGM

    automatic = Hiding()
    automatic.automatic_optimization = True
    for module in (Hiding(), automatic, Behind(Network()), InFront()):
        with pytest.raises((TextkilnError, NotImplementedError), match="AdversarialCallback"):
            fit(module)
    with pytest.raises(ValueError, match="automatic optimisation"):
        fit(Own(), AdversarialCallback())


def test_a_training_step_that_calls_ours_still_trains():
    class Extending(Own):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx)

    assert fit(Extending()).global_step == 4


@pytest.mark.parametrize("adversary", [FGM, partial(PGD, epsilon=0.2, steps=2), "awp"])
def test_saved_hyperparameters_load_safely_with_their_adversary(adversary, tmp_path):
    trained, path = Own(0.1, adversary=adversary), tmp_path / "last.ckpt"
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    fit(trained, logger=logger).save_checkpoint(path)
    loaded = Own.load_from_checkpoint(path, weights_only=True)
    assert loaded.hparams.lr == 0.1
    fit(trained), fit(loaded)
    assert_close(weights(loaded), weights(trained), atol=0, rtol=0)


def test_an_adversary_that_is_no_plain_data_is_named(caplog):
    Own(adversary=partial(FGM, module=torch.nn.Identity()))
    assert "ignore='adversary'" in caplog.text
