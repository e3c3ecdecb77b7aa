"""One job under each launcher, with nobody calling set_epoch. It saves the rows and the weights.

Call `main`, alone or on several ranks.
"""

import os
from functools import partial

import datasets
import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.state import AcceleratorState
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler, RandomSampler, Subset
from transformers import TrainingArguments

from textkiln import AWP, FGM, PGD, PKSampler
from textkiln.integrations.lightning import AdversarialCallback, PKDataLoader
from textkiln.integrations.trainer import AdversarialTrainer

COUNT, EPOCHS, LR, EPSILON = 32, 3, 0.5, 0.3
RANKS = int(os.environ.get("WORLD_SIZE", 1))
ROWS = [{"input_ids": torch.tensor([n, n // 2, n // 3]), "labels": n % 4} for n in range(COUNT)]
LABELS = [row["labels"] for row in ROWS]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
QUIET |= {"enable_checkpointing": False, "accelerator": "cpu"}


class Labelled(Dataset):
    labels = LABELS

    def __len__(self):
        return COUNT

    def __getitem__(self, row):
        return ROWS[row]


KINDS = {
    "list": ROWS,
    "Dataset": Labelled(),
    "Subset": Subset(Labelled(), range(COUNT)),
    "Hugging Face": datasets.Dataset.from_list(ROWS).with_format("torch"),
}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head, self.seen = nn.Embedding(COUNT, 4), nn.Linear(12, 4), []

    def get_input_embeddings(self):
        return self.words

    def forward(self, input_ids, labels):
        if not self.seen or self.seen[-1][0] is not input_ids:  # once a batch
            self.seen.append((input_ids, input_ids[:, 0].tolist()))
        logits = self.head(self.words(input_ids).tanh().flatten(1))
        return {"loss": nn.functional.cross_entropy(logits, labels)}


def by_hand(steps, kind="fgm", accumulate=1, clip=None):
    """The weights after `steps`, each a list of the ranks' batches, with no code of textkiln's."""
    weights = [p.detach().requires_grad_() for p in Network().parameters()]

    def gradient(rows):
        ids = torch.stack([ROWS[row]["input_ids"] for row in rows])

        def loss(table, matrix, bias, offset=0):
            logits = (table[ids] + offset).tanh().flatten(1) @ matrix.T + bias
            return nn.functional.cross_entropy(logits, torch.tensor(LABELS)[rows])

        if kind == "awp":
            slopes = torch.autograd.grad(loss(*weights), weights)
            pairs = zip(weights[:2], slopes[:2], strict=True)
            moved = [w + (EPSILON * w.norm() * g / g.norm()).detach() for w, g in pairs]
            return torch.autograd.grad(loss(*moved, weights[2]), weights)
        offset = torch.zeros(len(rows), 3, 4)
        for _ in range(2 if kind == "pgd" else 1):
            [slope] = torch.autograd.grad(loss(*weights, offset.requires_grad_()), offset)
            step = EPSILON * slope / slope.norm(dim=(1, 2), keepdim=True)
            offset = (offset.detach() + step).renorm(2, 0, EPSILON)
        return torch.autograd.grad(loss(*weights) + loss(*weights, offset), weights)

    for start in range(0, len(steps), accumulate):
        found = [gradient(rows) for step in steps[start : start + accumulate] for rows in step]
        means = [torch.stack(own).mean(0) for own in zip(*found, strict=True)]
        norm = torch.cat([mean.flatten() for mean in means]).norm()
        rate = LR * min(1, clip / norm if clip else 1)
        weights = [
            (w - rate * g).detach().requires_grad_() for w, g in zip(weights, means, strict=True)
        ]
    return weights


MAKERS = {
    "fgm": partial(FGM, epsilon=EPSILON),
    "pgd": partial(PGD, epsilon=EPSILON, steps=2, step_size=EPSILON),
    "awp": partial(AWP, epsilon=EPSILON),
}


def loader(rows, **options):
    return DataLoader(rows, batch_sampler=PKSampler(rows, 4, 2, seed=7, **options))


def sgd(model):
    return torch.optim.SGD(model.parameters(), LR)


def loop(model, optimizer, batches, kind="fgm", **options):
    adversary = MAKERS[kind](model)
    for _ in range(EPOCHS):
        for batch in batches:
            adversary.backward(lambda batch=batch: model(**batch)["loss"], **options)
            optimizer.step()
            optimizer.zero_grad()


def bare(model, rows, kind="fgm", own=loader, **options):
    runner = DistributedDataParallel(model, **options) if RANKS > 1 else model
    loop(runner, sgd(model), own(rows), kind)


def copied_call(model, rows):
    source = (DistributedSampler if RANKS > 1 else RandomSampler)(rows)
    batches = DataLoader(rows, batch_sampler=PKSampler(source, 4, sample_per_id=2))
    loop(DistributedDataParallel(model) if RANKS > 1 else model, sgd(model), batches)


def with_accelerate(model, rows, own=loader, **options):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    prepared = accelerator.prepare(model, sgd(model), own(rows))
    assert len(prepared[2]) == COUNT // 4 // RANKS
    loop(*prepared, backward=accelerator.backward)


def with_fabric(model, rows):
    fabric = lightning.Fabric(accelerator="cpu", devices=RANKS)
    fabric.launch()
    model, optimizer = fabric.setup(model, sgd(model))
    loop(model, optimizer, fabric.setup_dataloaders(loader(rows)), backward=fabric.backward)


class Plain(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch, _):
        return self.model(batch.pop("input_ids"), **batch)

    def configure_optimizers(self):
        return sgd(self)


def with_lightning(model, rows, kind="fgm", own=loader, accumulate=1, clip=None):
    options = {"accumulate_grad_batches": accumulate, "gradient_clip_val": clip}
    callback = AdversarialCallback(MAKERS[kind])
    trainer = lightning.Trainer(
        max_epochs=EPOCHS, devices=RANKS, callbacks=callback, **options, **QUIET
    )
    trainer.fit(Plain(model), own(rows))


def with_trainer(model, rows, kind="fgm", folder=""):
    arguments = TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=4,
        learning_rate=LR,
        optim="sgd",
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    options = {"adversary": MAKERS[kind], "samples_per_class": 2}
    AdversarialTrainer(model, arguments, train_dataset=rows, **options).train()


def own_loader(rows):
    return PKDataLoader(rows, PKSampler(rows, 4, 2))


LOOPS = {"bare": bare, "copied call": copied_call, "accelerate": with_accelerate}
LOOPS |= {"Fabric": with_fabric, "Lightning": with_lightning, "Trainer": with_trainer}
STATIC = {"static_graph": True, "gradient_as_bucket_view": True}


def jobs(folder):
    loops = LOOPS | {"Trainer": partial(with_trainer, folder=str(folder))}
    for name, run in loops.items():
        for kind, rows in KINDS.items():
            yield f"{name}, {kind}", partial(run, rows=rows), {}
    for kind in MAKERS:
        for name in ("bare", "Trainer"):
            yield f"{name}, {kind}", partial(loops[name], rows=ROWS, kind=kind), {"kind": kind}
        options = {"kind": kind, "accumulate": 2, "clip": 0.5}
        yield f"Lightning, {kind}", partial(with_lightning, rows=ROWS, **options), options
        if kind != "awp":  # All-reduced, its direction is that of all the ranks' rows.
            yield f"static, {kind}", partial(bare, rows=ROWS, kind=kind, **STATIC), {"kind": kind}
    yield "dispatched", partial(with_accelerate, rows=ROWS, dispatch_batches=True), {}
    yield "PKDataLoader, accelerate", partial(with_accelerate, rows=ROWS, own=own_loader), {}


def main(folder):
    # Made before the process group, as in a script that Lightning starts again for each rank.
    early = [
        (f"early, {name}", partial(LOOPS[name], rows=ROWS, own=lambda _, made=made: made), {})
        for name in ("bare", "accelerate", "Lightning")
        for made in [loader(ROWS)]
    ]
    own, results = own_loader(ROWS), {}
    if RANKS > 1:
        dist.init_process_group("gloo")
    last = partial(with_lightning, rows=ROWS, own=lambda _: own)
    for name, run, options in [*jobs(folder), *early, ("PKDataLoader, Lightning", last, {})]:
        run(model := Network())
        AcceleratorState._reset_state(reset_partial_state=True)
        seen = [[rows for _, rows in model.seen]] * RANKS
        if RANKS > 1:
            dist.all_gather_object(seen, seen[0])
        steps = list(zip(*seen, strict=True))
        results[name] = steps, [p.detach() for p in model.parameters()], options
    if int(os.environ.get("RANK", 0)) == 0:
        torch.save(results, folder / "launchers.pt")
