"""Each adversary in plain fine-tuning of a Hugging Face classifier: accuracy and CPU time."""

import time
from functools import partial

import numpy as np
import torch
import transformers
from harness import ENGLISH, chosen, has_bf16, main, percent, remembered, seeds, size
from sets import TITLES, columns, split

from textkiln import AWP, FGM, PGD, FreeLB

ADVERSARIES = {"None": None, "FGM": FGM, "PGD": PGD, "FreeLB": FreeLB, "AWP": AWP}
BATCH, LR = 16, 1e-4


def loss(model, batch, passes):
    with torch.autocast("cpu", torch.bfloat16, has_bf16()):
        value = model(**batch).loss
    passes.append(value.item())
    return value


@remembered
def fine_tune(name, title, seed):
    """Test accuracy, CPU seconds of training, and the last pass's loss over the clean one's."""
    (train, test), make, steps = split(name), ADVERSARIES[title], size(80, 2)
    (texts, labels), names = columns(train), sorted(set(columns(train)[1]))
    targets = torch.tensor([names.index(label) for label in labels])
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENGLISH)
    encode = partial(tokenizer, padding=True, truncation=True, max_length=64, return_tensors="pt")
    torch.manual_seed(seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        ENGLISH, num_labels=len(names)
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), LR, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    batches = [rows for _ in range(steps) for rows in torch.randperm(len(texts)).split(BATCH)]
    adversary, passes, started = make and make(model), [], time.process_time()
    for rows in batches[:steps]:
        batch = {**encode([texts[row] for row in rows]), "labels": targets[rows]}
        if adversary:
            adversary.backward(partial(loss, model, batch, passes))
        else:
            loss(model, batch, passes).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    seconds, right = time.process_time() - started, []
    with torch.inference_mode():
        test = sorted(test, key=lambda row: len(row[0]))
        for part in (test[start : start + 64] for start in range(0, len(test), 64)):
            guesses = model.eval()(**encode(columns(part)[0])).logits.argmax(1)
            right += [names[n] == label for n, (_, label) in zip(guesses, part, strict=True)]
    losses = np.reshape(passes, (steps, -1)).mean(axis=0)
    return np.mean(right), seconds, losses[-1] / losses[0]


def plain_fine_tuning():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    yield "Data", "Adversary", "Accuracy", "Rise in loss", "CPU seconds", "Times the first row's"
    for name in chosen(["trec"]):
        # In turns, so that a drift in the machine's speed falls on all alike.
        found = np.array([[fine_tune(name, t, seed) for t in ADVERSARIES] for seed in seeds()])
        plain = found[:, 0, 1].mean()
        for title, (scores, seconds, ratios) in zip(
            ADVERSARIES, found.transpose(1, 2, 0), strict=True
        ):
            rise = f"{ratios.mean() - 1:.1%}" if ADVERSARIES[title] else ""
            cost = f"{seconds.mean():.0f}", f"{seconds.mean() / plain:.1f}"
            yield TITLES[name], title, percent(*scores), rise, *cost


if __name__ == "__main__":
    main(plain_fine_tuning, one_core=True)
