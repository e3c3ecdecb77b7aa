"""One training job written as a plain loop, for Lightning and for Trainer.

In a process group, `main` trains all three on several ranks and saves their weights.
"""

from contextlib import nullcontext

import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from transformers import TrainingArguments

from support import tiny
from textkiln import FGM, PGD, PKSampler
from textkiln.integrations.lightning import AdversarialModule, PKDataLoader
from textkiln.integrations.trainer import AdversarialTrainer

LABELS = [row % 3 for row in range(32)]
IDS = torch.randint(4, 60, (32, 6), generator=torch.Generator().manual_seed(0))
ROWS = [{"input_ids": ids, "labels": label} for ids, label in zip(IDS, LABELS, strict=True)]
EPOCHS, CLIP = 2, 0.5


def network():
    return tiny.model(width=16, layers=1, num_labels=3, initializer_range=0.2)


def sampler():
    return PKSampler(LABELS, 4, 2, seed=7)


def optimisation(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)


def plain(accumulate=1, adversary=FGM, reductions=None):
    model = runner = network()
    if dist.is_initialized():
        runner = DistributedDataParallel(model)

        def counting(state, bucket):
            reductions.append(bucket.index())
            return allreduce_hook(state, bucket)

        runner.register_comm_hook(None, counting)
    optimizer, scheduler = optimisation(model)
    batches, attack = sampler(), adversary(runner)
    for epoch in range(EPOCHS):
        batches.set_epoch(epoch)
        loaded = list(DataLoader(ROWS, batch_sampler=batches))
        for start in range(0, len(loaded), accumulate):
            group = loaded[start : start + accumulate]
            for batch in group:
                waits = runner is not model and batch is not group[-1]
                with runner.no_sync() if waits else nullcontext():
                    attack.backward(lambda b=batch, n=len(group): runner(**b).loss / n)  # noqa: B008
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
    return model.state_dict()


class Module(AdversarialModule):
    def __init__(self, accumulate, workers=0):
        super().__init__(accumulate_grad_batches=accumulate, max_grad_norm=CLIP)
        self.model, self.workers = network(), workers

    def compute_loss(self, batch):
        return self.model(**batch).loss

    def train_dataloader(self):
        return PKDataLoader(ROWS, sampler(), num_workers=self.workers)

    def configure_optimizers(self):
        optimizer, scheduler = optimisation(self.model)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def fit_lightning(module, folder, resume=None, every=1, **options):
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=every, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        max_epochs=EPOCHS, accelerator="cpu", callbacks=saver, **quiet, **options
    )
    trainer.fit(module, ckpt_path=resume)
    return module.model.state_dict()


def fit_trainer(folder, accumulate=1, resume=None):
    model = network()
    arguments = TrainingArguments(
        str(folder),
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=accumulate,
        max_grad_norm=CLIP,
        seed=7,
        save_steps=1,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = AdversarialTrainer(
        model, arguments, train_dataset=ROWS, optimizers=optimisation(model), samples_per_class=2
    )
    trainer.train(resume and str(resume))
    return model.state_dict()


def main(out):
    reductions = []
    results = {
        "plain": plain(2, reductions=reductions),
        "pgd": plain(2, PGD, []),
        "trainer": fit_trainer(out / "trainer", 2),
        "trainer resumed": fit_trainer(out / "again", 2, out / "trainer" / "checkpoint-3"),
        "lightning": fit_lightning(Module(2), out / "lightning", devices=2, strategy="ddp"),
        "reductions": reductions,
    }
    if dist.get_rank() == 0:
        torch.save(results, out / "loops.pt")
