"""Fine-tune, and keep as much of the change as suits the held-out rows, which may be none."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from torch import nn

from textkiln._support.progress import log
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting import fit_state, self_training
from textkiln.fitting.finetune import Blender, fine_tune
from textkiln.fitting.objective import LabelDetectors, Objective, Prototypes
from textkiln.heads.fit import log_loss
from textkiln.perturb.augment import Augmenter
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.labels import class_sums

# A tenth of so few rows would show too little, so each half is tried on the other first.
_ROWS_TO_HALVE = range(20, 600)
# Fewer held-out rows cannot tell one share of the change from a near one.
_ROWS_TO_BLEND = 300
# Fine-tuning usually helps, so the frozen encoder must win by this many rows' loss.
_DOUBT = 4
# Freezing more of the layers starts to cost accuracy.
FROZEN_SHARE = 0.34


class FineTuning:
    def __init__(
        self, state: fit_state.FitState, augment: Augmenter, checkpoint: Checkpoint | None
    ) -> None:
        self._state, self._augment = state, augment
        self._stages = (checkpoint and checkpoint.stage(number) for number in count())
        self._guesses = state.guess(state.examples) if state.pool else None
        for member in state.members:
            member.get_input_embeddings().requires_grad_(False)  # and so spared being copied
            if not state.old and state.recipe.preset != "thorough":
                member.freeze_lower_layers(FROZEN_SHARE, state.examples.texts)
            member.approximate = not state.old
        self._blender = Blender(state.members)

    def run(self) -> dict[str, Any]:
        state, halved = self._state, self._halves_suit()
        folds, shares = state.rows.halves() if halved else [state.held], [0.5, 1.0]
        if not (halved or state.old):
            shares = [0.75] if len(state.held) < _ROWS_TO_BLEND else [0.75, 1.0]
        trials = {share: state.scores.copy() for share in shares}
        for number, held in enumerate(folds, start=1):
            if halved:
                log.info("Trying fine-tuning on half of the rows (%d of 2).", number)
            epochs = self._train_without(held)
            for share in shares if len(held) else ():
                self._blender.keep(share)
                tried = state.rows.embedded(state.encoder, state.sample, "Checking")
                trials[share][np.isin(state.asked, held)] = state.held_out_scores(
                    tried, np.sort(held)
                )
        share = 1.0 if len(state.pool) >= fit_state.POOL_TO_TRUST else 0.5
        if len(held := np.concatenate(folds)):
            share = self._adopt_best(trials, held, halved)
        if share and halved:
            log.info("Fine-tuning on all rows.")
            epochs = self._train_without(held[:0])
        self._blender.keep(share)
        for member in state.members:
            member.approximate = False
        if not share:
            log.info("Fine-tuning did worse on held-out rows, so the frozen encoder is kept.")
            return {"blend": 0.0}
        state.examples = state.rows.embedded(state.encoder, state.sample)
        if state.pool:
            state.embed_pool()
        return {"epochs": epochs, "blend": share}

    def _halves_suit(self) -> bool:
        state, distinct = self._state, self._state.rows.groups.max() + 1
        if state.pool or state.old or len(state.rows.texts) > fit_state.SAMPLE_ROWS:
            return False
        careful = bool(state.recipe.precision) or state.recipe.preset == "thorough"
        return distinct >= _ROWS_TO_HALVE.start and (careful or distinct < _ROWS_TO_HALVE.stop)

    def _train_without(self, held: np.ndarray) -> float:
        """From the pretrained weights. Returns the epochs."""
        state, targets = self._state, self._state.rows.targets
        seen = np.setdiff1d(np.arange(len(state.rows.texts)), held)
        texts, classes = [state.rows.texts[row] for row in seen], targets.classes[seen]
        if self._guesses:
            texts, classes = self_training.with_confident(texts, classes, self._guesses)
        epochs = state.recipe.epochs_for(len(texts if self._guesses else state.rows.texts))
        self._blender.keep(0)
        for at, member in enumerate(state.members):
            head = self._starting_head(
                held, slice(-member.width, None) if at else slice(member.width)
            )
            objective = Objective(member, head, state.recipe, 1 if state.old else _unit(member))
            own = replace(targets, classes=classes)
            fine_tune(objective, texts, own, epochs, self._augment, next(self._stages))
        self._blender.end_run()
        return epochs

    def _starting_head(self, held: np.ndarray, columns: slice) -> nn.Module:
        """`columns` are one encoder's part of the frozen embeddings."""
        state = self._state
        seen = state.examples[np.flatnonzero(~np.isin(state.sample, held))]
        vectors = seen.embeddings[:, columns]
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        if state.recipe.multi_label:
            return LabelDetectors(vectors, seen.classes)
        sums = class_sums(vectors, seen.classes, len(state.rows.targets.names))
        if self._guesses:
            sums += self._guesses.shares.T @ self._guesses.embeddings[:, columns]
        return Prototypes(sums)

    def _adopt_best(self, trials: dict[float, np.ndarray], held: np.ndarray, halved: bool) -> float:
        """The winner's scores become the ones to calibrate and estimate on."""
        state = self._state
        judged = np.flatnonzero(np.isin(state.asked, held))
        judged = judged[state.rows.distinct(state.asked[judged])]
        frozen, classes = state.scores[judged], state.rows.targets.classes[state.asked[judged]]
        losses = {share: log_loss(scores[judged], classes) for share, scores in trials.items()}
        if not state.old:
            losses[0.0] = log_loss(frozen, classes) * (1 + _DOUBT / len(judged))
        share = min(losses, key=losses.__getitem__)
        if share and not state.pool:
            state.scores, state.tuned = trials[share], state.asked[judged]
            if halved and classes.ndim == 1:
                before, after = (
                    s.argmax(axis=1) == classes for s in (frozen, state.scores[judged])
                )
                state.gain = max(float(after.mean() - before.mean()), 0.0)
        return share


def _unit(encoder: TransformerEncoder) -> float:
    """What epsilon is a share of, since encoders' vectors differ in length severalfold."""
    if encoder.frozen:
        # Much of a state is common to all tokens. At its full length the adversary does harm.
        return encoder.frozen.usual_norm / 4
    return encoder.model.get_input_embeddings().weight.norm(dim=1).mean().item()
