"""Training speed against transformers' Trainer, on Banking77 10-shot with batches of 32."""

import tempfile
import time

import numpy as np
import torch
from harness import ENGLISH, device, has_bf16, main, remembered, size
from sets import columns, read

BATCH = 32
WARM_UP_STEPS = 2


def banking():
    texts, labels = columns(read("banking", "train"))
    return texts, np.unique(labels, return_inverse=True)[1]


def our_steps(epochs, adversary):
    """Examples a second in the default recipe's loop, with tokenising and the frozen layers."""
    from textkiln.encoders.transformer import TransformerEncoder
    from textkiln.fitting.finetune import fine_tune
    from textkiln.fitting.objective import Objective, Prototypes
    from textkiln.fitting.recipe import Recipe
    from textkiln.fitting.targets import Targets
    from textkiln.fitting.trials import FROZEN_SHARE
    from textkiln.perturb.augment import Augmenter

    texts, classes = banking()
    count, classes = classes.max() + 1, Targets.of(classes.tolist())
    encoder = TransformerEncoder.load(ENGLISH, 128, torch.device(device()))
    prototypes = np.random.default_rng(0).normal(size=(count, 384))
    started = time.perf_counter()
    encoder.freeze_lower_layers(FROZEN_SHARE, texts)
    freezing, encoder.approximate = time.perf_counter() - started, True
    objective = Objective(encoder, Prototypes(prototypes), Recipe(adversary=adversary))
    fine_tune(
        objective, texts, classes, WARM_UP_STEPS * BATCH / len(texts), Augmenter("none"), None
    )
    seen = []
    encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    started = time.perf_counter()
    fine_tune(objective, texts, classes, epochs, Augmenter("none"), None)
    # The frozen layers run once for the recipe's four epochs.
    seconds = time.perf_counter() - started + freezing * epochs / 4
    return sum(len(batch.ids) for batch in seen) / (1 if adversary == "none" else 2) / seconds


def make_trainer(epochs, fgm=False, grouped=False):
    import transformers as hf

    class ClassicFgmTrainer(hf.Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            loss = super().training_step(model, inputs, num_items_in_batch)
            table = model.get_input_embeddings().weight
            original = table.data.clone()
            table.data.add_(table.grad / table.grad.norm())
            super().training_step(model, inputs, num_items_in_batch)
            table.data = original
            return loss

    hf.logging.set_verbosity_error()
    hf.set_seed(0)
    tokenizer = hf.AutoTokenizer.from_pretrained(ENGLISH)
    rows = [tokenizer(text) | {"labels": int(c)} for text, c in zip(*banking(), strict=True)]
    arguments = hf.TrainingArguments(
        tempfile.gettempdir(),
        per_device_train_batch_size=BATCH,
        num_train_epochs=epochs,
        learning_rate=2e-4,
        warmup_steps=0.1,
        optim="adamw_torch_fused",
        train_sampling_strategy="group_by_length" if grouped else "random",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=device() == "cuda",
        use_cpu=device() == "cpu",
        bf16=has_bf16(),
    )
    trainer = (ClassicFgmTrainer if fgm else hf.Trainer)(
        hf.AutoModelForSequenceClassification.from_pretrained(
            ENGLISH, num_labels=77, attn_implementation="eager" if device() == "cpu" else "sdpa"
        ),
        arguments,
        data_collator=hf.DataCollatorWithPadding(tokenizer),
        train_dataset=rows,
    )
    trainer.remove_callback(hf.PrinterCallback)
    return trainer


def trainer_steps(epochs, fgm, grouped):
    trainer = make_trainer(epochs, fgm, grouped)
    for _ in range(WARM_UP_STEPS):
        batch = trainer.data_collator(trainer.train_dataset[:BATCH]).to(device())
        trainer.model(**batch).loss.backward()
    started = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - started
    return (
        min(trainer.state.global_step * BATCH, max(1, epochs) * len(trainer.train_dataset))
        / seconds
    )


@remembered
def best_rates(adversary, epochs=1, ungrouped_epochs=0.4, repeats=2):
    """A shared machine's speed drifts, so the contestants take turns and each keeps its best."""
    fgm = adversary == "fgm"
    # Length grouping puts the long texts first, so it needs a whole epoch.
    turns = [
        (
            our_steps(epochs, adversary),
            trainer_steps(ungrouped_epochs, fgm, False),
            trainer_steps(epochs, fgm, True),
        )
        for _ in range(size(repeats, 1))
    ]
    return np.max(turns, axis=0).tolist()


def steps():
    yield "Examples a second", "textkiln", "Trainer", "Trainer, length grouping"
    for title, adversary in (("Plain", "none"), ("With FGM", "fgm")):
        ours, *peers = best_rates(adversary)
        yield title, f"{ours:.0f}", *(f"{peer:.0f} ({ours / peer:.1f}×)" for peer in peers)


if __name__ == "__main__":
    main(steps)
