"""Fine-tune every layer of a Hugging Face classifier, as a user's own loop would."""

import time
from functools import partial
from itertools import chain, islice, repeat

import numpy as np
import torch
import transformers
from harness import ENGLISH, has_bf16
from sets import columns

from textkiln import PKSampler

LR = 1e-4


def loss(model, batch, passes):
    with torch.autocast("cpu", torch.bfloat16, has_bf16()):
        value = model(**batch).loss
    passes.append(value.item())
    return value


def fine_tune(train, texts_to_label, seed, steps, batch_size, make_adversary=None, balanced=False):
    """The labels given, CPU seconds of training, and the last pass's loss over the clean one's."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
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
    epochs = [torch.randperm(len(texts)).split(batch_size) for _ in range(steps)]
    if balanced:
        epochs = repeat(PKSampler(labels, batch_size=batch_size, samples_per_class=2, seed=seed))
    adversary, passes, started = make_adversary and make_adversary(model), [], time.process_time()
    for rows in islice(chain.from_iterable(epochs), steps):
        batch = {**encode([texts[row] for row in rows]), "labels": targets[rows]}
        if adversary:
            adversary.backward(partial(loss, model, batch, passes))
        else:
            loss(model, batch, passes).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    seconds, given = time.process_time() - started, {}
    with torch.inference_mode():
        ordered = sorted(texts_to_label, key=len)
        for part in (ordered[start : start + 64] for start in range(0, len(ordered), 64)):
            guesses = model.eval()(**encode(part)).logits.argmax(1)
            given |= {text: names[n] for text, n in zip(part, guesses, strict=True)}
    losses = np.reshape(passes, (steps, -1)).mean(axis=0)
    return [given[text] for text in texts_to_label], seconds, losses[-1] / losses[0]
