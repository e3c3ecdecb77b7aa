"""Fine-tune, and keep as much of the change as suits the held-out rows, which may be none."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn

from textkiln._support.progress import log
from textkiln.data.weights import drawn
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.fitting import self_training
from textkiln.fitting.budget import Budget
from textkiln.fitting.contest import GAIN
from textkiln.fitting.finetune import fine_tune, run_identity
from textkiln.fitting.held_out import HeldOut
from textkiln.fitting.learner import Learner
from textkiln.fitting.objective import Objective
from textkiln.fitting.outputs import OUTPUTS, Output
from textkiln.fitting.split import POOL_TO_TRUST
from textkiln.perturb.augment import Augmenter
from textkiln.training.checkpoint import Checkpoint

# Fewer held-out rows cannot tell one share of the change from a near one.
_ROWS_TO_BLEND = 300
_ROWS_TO_JUDGE_ON = 20_000
# Fine-tuning usually helps, so the frozen encoder must win by this many rows' loss.
_DOUBT = 4
# Freezing more of the layers starts to cost accuracy.
FROZEN_SHARE = 0.34


class FineTuning:
    def __init__(self, frozen: Learner, augment: Augmenter, checkpoint: Checkpoint | None) -> None:
        self._frozen, self._rows, self._augment = frozen, frozen.rows, augment
        self._stages = (checkpoint and checkpoint.stage(number) for number in count())
        self._members, self._guesses = frozen.encoder.members, frozen.guesses(frozen.learnt_sample)
        self._sample = frozen.rows.embedded(frozen.encoder, frozen.split.sample)
        self._budget = Budget.of(self._rows, self._members[0])
        self._rounded = any(member.rounds for member in self._members)
        for member in self._members:
            member.get_input_embeddings().requires_grad_(False)  # and so spared being copied
            member.approximate = True
            member.freeze_lower_layers(FROZEN_SHARE, self._sample.texts)
        self._blender = _Blender(self._members)

    def run(self, before: HeldOut) -> tuple[Learner, HeldOut, dict[str, Any]]:
        """The encoder as it is left, the scores that go with it, and what was done."""
        rows, split, sparing = self._rows, self._frozen.split, self._budget.sparing
        split = split.with_one_trial() if sparing else split
        judged = np.isin(rows.splitter.copies[before.rows], rows.splitter.copies[split.judged])
        shares = [0.5, 1.0] if split.again else [0.75, 1.0][: 1 + (judged.sum() >= _ROWS_TO_BLEND)]
        shares = [0.75] if sparing else shares
        trials = {share: replace(before, scores=before.scores.copy()) for share in shares}
        for number, fold in enumerate(split.folds, start=1):
            if split.again:
                log.info("Trying fine-tuning on some rows (%d of %d).", number, len(split.folds))
            epochs, own = self._train_without(fold), judged & np.isin(before.rows, fold)
            for share in shares:
                self._blender.keep(share)
                trials[share].scores[own] = self._frozen.afresh().held_out_scores(before.rows[own])
        share, after = 1.0 if len(rows.pool) >= POOL_TO_TRUST else 0.5, before
        if judged.any():
            share = self._best_share({0.0: before} | trials, judged)
            if share and not rows.pool:
                gain = self._gain(before[judged], trials[share][judged]) if split.again else 0.0
                after = replace(trials[share], current=judged, gain=gain)
        if share and (split.again or not split.folds):
            log.info("Fine-tuning on all rows.")
            epochs = self._train_without(rows.validation)
        for member in self._members:
            member.approximate = False
        tuned = self._frozen.afresh()
        self._frozen = self._frozen.afresh() if self._rounded else self._frozen
        if share and judged.any() and not split.again and len(split.sample) < len(rows.texts):
            share *= self._wins_on_more_rows(share, tuned, before[judged])
        self._blender.keep(share)
        if not share:
            log.info("Fine-tuning did worse on held-out rows, so the frozen encoder is kept.")
            return self._frozen, before, {"blend": 0.0}
        return tuned, after, {"epochs": epochs, "blend": share}

    def _wins_on_more_rows(self, share: float, tuned: Learner, held: HeldOut) -> bool:
        """Heads on a sample flatter the tuned encoder, which has learnt the other rows too."""
        some = np.random.default_rng(0).permutation(len(self._rows.texts))[:_ROWS_TO_JUDGE_ON]
        among, losses = np.union1d(some, tuned.split.sample), []
        for own, learner in ((0.0, self._frozen), (share, tuned)):
            self._blender.keep(own)
            losses.append(self._loss(held.rows, learner.head(among, held.rows)[1]))
        return losses[1] < (1 - GAIN) * losses[0]

    def _loss(self, rows: np.ndarray, scores: np.ndarray) -> float:
        return self._rows.task.link.fitted(scores, self._rows.matrix[rows])[1]

    def _train_without(self, held: np.ndarray) -> float:
        """From the pretrained weights. Returns the epochs."""
        rows, task, recipe = self._rows, self._rows.task, self._budget.recipe
        # Off-topic rows have nothing in common, and must not be pulled together.
        seen = np.setdiff1d(np.flatnonzero(rows.matrix.any(axis=1) | task.several), held)
        seen = seen if len(seen) else np.flatnonzero(rows.matrix.any(axis=1))[:1]
        if rows.splitter.weights is not None:
            expected = rows.weights[seen] / rows.weights[seen].mean()
            seen = np.repeat(seen, drawn(expected, np.random.default_rng(recipe.seed)))
        texts, given, labels = (
            [own[row] for row in seen] for own in (rows.texts, rows.given, rows.labels)
        )
        if self._guesses:
            texts, labels = self_training.with_confident(texts, labels, self._guesses, task)
        weights = sum(member.weights for member in self._members)
        epochs = self._budget.epochs(weights, len(texts if self._guesses else rows.learnt))
        identities = [
            run_identity(rows.recipe, own, task.targets(labels)) for own in (texts, given)
        ]
        self._blender.keep(0)
        for at, member in enumerate(self._members):
            output = self._output(held, slice(-member.width, None) if at else slice(member.width))
            objective, stage = Objective(member, output, recipe, _unit(member)), next(self._stages)
            stage = stage and stage.of_run(*identities)
            fine_tune(objective, texts, labels, task, epochs, self._augment, stage)
        self._blender.end_run()
        return epochs

    def _output(self, held: np.ndarray, columns: slice) -> Output:
        """`columns` are one encoder's part of the frozen embeddings."""
        seen = self._sample[np.flatnonzero(~np.isin(self._frozen.split.sample, held))]
        seen = seen + self._guesses if self._guesses else seen
        vectors = seen.embeddings[:, columns]
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return OUTPUTS[type(self._rows.task.link)].fitted(vectors, seen.targets)

    def _best_share(self, trials: dict[float, HeldOut], judged: np.ndarray) -> float:
        rows = trials[0].rows[judged]
        losses = {share: self._loss(rows, own.scores[judged]) for share, own in trials.items()}
        losses[0] *= 1 + _DOUBT / len(rows)
        return min(losses, key=losses.__getitem__)

    def _gain(self, before: HeldOut, after: HeldOut) -> float:
        """In the share of offered labels that are right, which for one label is the accuracy."""
        task, matrix = self._rows.task, self._rows.matrix[before.rows]
        old, new = (matrix[task.offers(own.scores)].mean() for own in (before, after))
        return max(float(new - old), 0.0)


class _Blender:
    """Keeps a share of what the latest run of fine-tuning did to the weights.

    A point between the pretrained and the fine-tuned weights often beats both (Wortsman et al.
    2022), above all when there are few rows.
    """

    def __init__(self, models: Sequence[nn.Module]) -> None:
        self._parameters = [p for model in models for p in model.parameters() if p.requires_grad]
        self._original = self._tuned = self._copies()

    def end_run(self) -> None:
        self._tuned = self._copies()

    def keep(self, share: float) -> None:
        for now, before, after in zip(self._parameters, self._original, self._tuned, strict=True):
            now.detach().copy_(before.lerp(after, share))

    def _copies(self) -> list[torch.Tensor]:
        return [p.detach().to("cpu", copy=True) for p in self._parameters]


def _unit(encoder: TransformerEncoder) -> float:
    """What the adversary's radius follows, since encoders' vectors differ in length severalfold."""
    if encoder.frozen:
        # Much of a state is common to all tokens. At its full length the adversary does harm.
        return encoder.frozen.usual_norm / 4
    return encoder.model.get_input_embeddings().weight.norm(dim=1).mean().item()
