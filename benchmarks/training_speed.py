"""Training speed against transformers' Trainer, on Banking77 10-shot with batches of 32."""

import argparse
import tempfile
import time

import numpy as np
import torch
from common import ENGLISH, columns, in_own_process, print_header, print_row, read_pairs

BATCH = 32
WARM_UP_STEPS = 2


def banking(name="train_10shot"):
    texts, labels = columns(read_pairs(f"banking77/{name}.csv"))
    return texts, np.unique(labels, return_inverse=True)[1]


def our_steps(epochs, adversary):
    """Examples a second in the default recipe's loop, with tokenising and the frozen layers."""
    from textkiln.classifier.finetune import fine_tune
    from textkiln.classifier.objective import Objective, Prototypes
    from textkiln.classifier.recipe import Recipe
    from textkiln.classifier.targets import Targets
    from textkiln.classifier.trials import FROZEN_SHARE
    from textkiln.encoders.transformer import TransformerEncoder
    from textkiln.perturb.augment import Augmenter

    texts, classes = banking()
    classes = Targets.of(classes.tolist())
    encoder = TransformerEncoder.load(ENGLISH, 128, torch.device("cpu"))
    prototypes = np.random.default_rng(0).normal(size=(77, 384))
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

    def rows(name):
        texts, classes = banking(name)
        return [tokenizer(t) | {"labels": int(c)} for t, c in zip(texts, classes, strict=True)]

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
        dataloader_pin_memory=False,
        use_cpu=True,
        bf16=bool(torch.cpu.get_capabilities().get("avx512_bf16")),
    )
    trainer = (ClassicFgmTrainer if fgm else hf.Trainer)(
        hf.AutoModelForSequenceClassification.from_pretrained(
            ENGLISH, num_labels=77, attn_implementation="eager"
        ),
        arguments,
        data_collator=hf.DataCollatorWithPadding(tokenizer),
        train_dataset=rows("train_10shot"),
    )
    trainer.remove_callback(hf.PrinterCallback)
    return trainer, rows


def trainer_steps(epochs, fgm, grouped):
    trainer, _ = make_trainer(epochs, fgm, grouped)
    for _ in range(WARM_UP_STEPS):
        trainer.model(**trainer.data_collator(trainer.train_dataset[:BATCH])).loss.backward()
    started = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - started
    return min(trainer.state.global_step * BATCH, len(trainer.train_dataset)) / seconds


def our_run():
    started = time.perf_counter()
    from textkiln import TextClassifier

    classifier = TextClassifier().fit(*columns(read_pairs("banking77/train_10shot.csv")))
    seconds = time.perf_counter() - started
    return seconds, classifier.score(*columns(read_pairs("banking77/test.csv")))


def trainer_run():
    started = time.perf_counter()
    trainer, rows = make_trainer(10)
    trainer.train()
    seconds = time.perf_counter() - started
    result = trainer.predict(sorted(rows("test"), key=lambda row: len(row["input_ids"])))
    return seconds, np.mean(result.predictions.argmax(axis=1) == result.label_ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="skip the two whole runs")
    quick = parser.parse_args().quick
    rates = {"none": [], "fgm": []}
    # A shared machine's speed drifts, so the contestants take turns and each keeps its best.
    for _ in range(1 if quick else 2):
        for adversary, turns in rates.items():
            fgm = adversary == "fgm"
            # Length grouping puts the long texts first, so it needs a whole epoch.
            ours, padded = our_steps(1, adversary), trainer_steps(0.4, fgm, False)
            turns.append((ours, padded, trainer_steps(1, fgm, True)))
    print_header("Examples/s", "textkiln", "Trainer", "Trainer, length grouping")
    for name, turns in zip(("Plain", "With FGM"), rates.values(), strict=True):
        ours, *peers = np.max(turns, axis=0)
        ratios = [f"{peer:.1f} ({ours / peer:.1f}x)" for peer in peers]
        print_row(name, f"{ours:.1f}", *ratios)
    if not quick:
        print_header("Whole run, loading included", "Seconds", "Accuracy")
        for name, run in (("textkiln, standard", our_run), ("Trainer, 10 epochs", trainer_run)):
            seconds, accuracy = in_own_process(run)
            print_row(name, f"{seconds:.0f}", f"{100 * accuracy:.1f}")


if __name__ == "__main__":
    main()
