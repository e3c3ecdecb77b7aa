"""SetFit with its paper's settings on the few-shot sets: with its own encoder, and with ours."""

import time

import numpy as np
from harness import ENGLISH, OPTIONS, chosen, has_bf16, main, percent, remembered, size, work
from processes import in_own_process
from sets import TITLES, columns, split

SETS = ("banking", "trec", "sst2")
THEIR_ENCODER = "sentence-transformers/paraphrase-mpnet-base-v2"
CPU_SECONDS = 30 * 60
TRIAL_STEPS = 12
SMALLEST = "sst2"  # It has no limit, so that a slow processor cannot hide SetFit at its best.


class TooLong(Exception):
    pass


def fine_tune(name, encoder, folder, steps=-1):
    """In SetFit's environment. Saves the encoder, and scores it under SetFit's own head."""
    import torch
    from baselines import prompt
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from transformers import TrainerCallback

    class Forecast(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 2:
                self.warm = time.process_time()
            if state.global_step == 2 + TRIAL_STEPS:
                seconds = (time.process_time() - self.warm) / TRIAL_STEPS * state.max_steps
                if seconds > CPU_SECONDS and name != SMALLEST:
                    raise TooLong(seconds)

    model = SetFitModel.from_pretrained(encoder)
    # textkiln trains in bf16 where it can. SetFit has no such setting, but gains from it too.
    layers = model.model_body[0]
    layers.forward = torch.autocast("cpu", torch.bfloat16, has_bf16())(layers.forward)
    arguments = TrainingArguments(
        output_dir=folder,
        batch_size=16,
        num_epochs=1,
        num_iterations=size(20, 1),
        max_steps=steps,
        body_learning_rate=2e-5,
        seed=0,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    (texts, labels), (asked, right) = (
        columns([(prompt(encoder) + text, label) for text, label in rows]) for rows in split(name)
    )
    rows = Dataset.from_dict({"text": texts, "label": labels})
    started = time.process_time()
    try:
        Trainer(model=model, args=arguments, train_dataset=rows, callbacks=[Forecast()]).train()
    except TooLong as forecast:
        return {"forecast_seconds": forecast.args[0]}
    seconds = time.process_time() - started
    del layers.forward
    model.model_body.save(folder)
    return {"seconds": seconds, "accuracy": np.mean(np.array(model.predict(asked)) == right)}


def body(name, encoder, *cap):
    return work() / "-".join(map(str, ("setfit", name, encoder.split("/")[-1], *cap)))


@remembered
def fine_tuned(name, encoder, *cap):
    folder = str(body(name, encoder, *cap))
    return in_own_process(fine_tune, name, encoder, folder, *cap, peer="setfit")


def setfit(name, encoder, *cap):
    """SetFit's encoder under the head that the frozen encoders get."""
    from baselines import EncoderAndHead, prompt

    fine_tuned(name, encoder, *cap)
    return EncoderAndHead(body(name, encoder, *cap), prompt(encoder)).fit(*columns(split(name)[0]))


@remembered
def under_the_tuned_head(name, *how):
    texts, labels = columns(split(name)[1])
    return (setfit(name, *how).predict(texts) == labels).mean()


def few_steps():
    """With many classes, SetFit does better when it stops early."""
    return size(100, 2)


def cell(name, *how):
    if OPTIONS.ours:
        return ""
    run = fine_tuned(name, *how)
    if "seconds" not in run:
        return f"not run ({run['forecast_seconds'] / 60:.0f})"
    best = max(run["accuracy"], under_the_tuned_head(name, *how))
    return f"{percent(best)} ({run['seconds'] / 60:.1f})"


def few_shot():
    from models import trained

    titles = ("SetFit, its own encoder", "SetFit, our encoder and 100 steps")
    yield "Accuracy (CPU minutes)", "textkiln", *titles
    for name in chosen(SETS):
        ours = trained(name, "default", 0)
        first = ours["encoder"].split(" + ")[0]  # SetFit cannot combine two.
        ways = ([size(THEIR_ENCODER, ENGLISH)], [first, few_steps()])
        theirs = (cell(name, *how) for how in ways)
        yield TITLES[name], f"{percent(ours['score'])} ({ours['seconds'] / 60:.1f})", *theirs


if __name__ == "__main__":
    main(few_shot, needs=["setfit"], one_core=True)
