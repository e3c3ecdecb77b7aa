"""From texts and labels to a model: choose the encoder, fine-tune it, and fit the head.

Every choice, the calibration and the estimate rest on scores of rows that the scoring model never
learnt from.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from textkiln.classifier import self_training
from textkiln.classifier.estimate import assess
from textkiln.classifier.finetune import Blender, fine_tune
from textkiln.classifier.model import Model
from textkiln.classifier.objective import LabelDetectors, Objective, Prototypes
from textkiln.classifier.preparation import load_encoder, report_fit
from textkiln.classifier.recipe import Recipe
from textkiln.classifier.repair import count_words
from textkiln.classifier.rows import Rows
from textkiln.classifier.selection import choose_encoder
from textkiln.classifier.sentences import usual_length
from textkiln.classifier.targets import Targets
from textkiln.devices import choose_device
from textkiln.encoders.base import Encoder
from textkiln.encoders.defaults import default_candidates
from textkiln.encoders.pair import members_of
from textkiln.errors import require
from textkiln.heads.calibration import temperature_for
from textkiln.heads.examples import Examples, Guesses
from textkiln.heads.fit import Settings, Solver, calibrate, log_loss
from textkiln.heads.tuning import tune
from textkiln.language import main_language
from textkiln.perturb.augment import Augmenter
from textkiln.perturb.resources import Resources
from textkiln.progress import log
from textkiln.training.checkpoint import Checkpoint
from textkiln.training.labels import class_sums

# Up to this many rows, all are scored. Beyond, a tenth of them is enough.
SAMPLE_ROWS = 3000
# A tenth of so few rows would show too little, so each half is tried on the other first.
_ROWS_TO_HALVE = range(20, 600)
# The shares of fine-tuning's change to try. A few held-out rows cannot tell near ones apart.
_BLENDS, _ONE_BLEND, _ROWS_TO_BLEND = (0.5, 1.0), 0.75, 300
_DOUBT = 4
# Fine-tuning on this many more texts no longer overfits, so all of its change is kept.
_POOL_TO_TRUST = 1000


def fit_model(
    texts: list[str],
    labels: Sequence[Any],
    recipe: Recipe,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    resources: Resources = Resources(),
    unlabelled: Sequence[str] = (),
    known_labels: Sequence[Any] = (),
) -> Model:
    targets = Targets.of(labels, recipe.multi_label, known_labels)
    pool = self_training.choose_pool(unlabelled, texts, recipe.seed)
    require(not (pool and recipe.multi_label), "--unlabelled needs one label a row. Leave it out.")
    augment, language = (
        Augmenter(recipe.augment, texts + pool, resources),
        main_language(texts + pool),
    )
    # A checkpoint of version 1 goes on as it began: in one run, of one encoder's first window.
    old = bool(checkpoint and checkpoint.stored_version() == 1)
    recipe = replace(recipe, windows=1) if old else recipe
    solver = Solver(len(targets.names), 1000 if recipe.windows == 1 else 20_000)
    work = _Fitting(Rows(texts, targets, solver, recipe.seed), recipe, pool, old)
    provenance = {"rows": len(texts), "language": language} | work.choose(language, device)
    provenance |= {"unlabelled": len(pool)} if pool else {}
    provenance |= (
        work.fine_tune(augment, checkpoint) if recipe.epochs_for(len(texts)) else {"epochs": 0}
    )
    words = count_words(texts + pool) if recipe.repair else {}
    span = usual_length(texts + pool) if recipe.windows > 1 else None
    model = Model(
        work.encoder, work.head(), targets.names, work.recipe, words, provenance, span=span
    )
    places = work.rows.distinct(work.asked)
    rows = work.asked[places]
    current = np.isin(rows, rows if work.tuned is None else work.tuned)
    return assess(model, work.scores[places], targets.labels(rows), current, work.gain)


@dataclass
class _Fitting:
    """The steps of one fit. Each embeds with the encoder as it then is."""

    rows: Rows
    recipe: Recipe
    pool: list[str]
    old: bool
    gain: float = 0.0  # in held-out accuracy, from fine-tuning on half the rows
    encoder: Encoder = field(init=False)
    settings: Settings = field(init=False)
    sample: np.ndarray = field(init=False)  # the rows that are embedded more than once
    examples: Examples = field(init=False)  # of those
    asked: np.ndarray = field(init=False)  # those of them that have held-out scores
    scores: np.ndarray = field(init=False)
    tuned: np.ndarray | None = None  # those whose scores are from a fine-tuned encoder
    _pool_vectors: np.ndarray = field(init=False)
    _held: np.ndarray = field(init=False)  # from a single run of fine-tuning
    _pool_confidence: float = field(init=False)

    def choose(self, language: str, device: str) -> dict[str, Any]:
        """Settle the encoder and the head's settings, with nothing fine-tuned yet."""
        rows, recipe, place = self.rows, self.recipe, choose_device(device)
        self._draw_sample()
        sources = list(dict.fromkeys(recipe.model or default_candidates(language)))
        if self.old or (recipe.model and len(sources) == 1):
            names, tried = tuple(sources[:1]), list[Any]()
            self.encoder = load_encoder(sources[0], recipe, place, plain=self.old)
            self.examples = rows.embedded(self.encoder, self.sample)
        else:
            best, done, tried = choose_encoder(rows, sources, recipe, place)
            names, self.encoder = best.names, best.encoder
            self.sample = np.union1d(self.sample, done)
            self.examples = self._completed(done, rows.examples(done, best.vectors), self.sample)
        self.recipe = replace(recipe, model=names)
        report_fit(self._members[0], rows.texts + self.pool)
        loss = partial(rows.loss, self.sample, self.examples)
        if self.old:
            self.settings = tune(partial(loss, None), {"ngram_share": (0.05, 0.8)})
        else:
            self.settings = tune(partial(loss, rows.names(self.encoder)))
        self.scores = self._held_out_scores(self.examples, self.asked)
        if self.pool:
            head = self._calibrated(self._solver(self.examples)()[0])
            vectors = self._pool_vectors = self.encoder.embed(
                self.pool, "Embedding unlabelled texts"
            )
            self._pool_confidence = head.probabilities(self.pool, vectors).max(axis=1).mean()
        return {"candidates": tried, "head": asdict(self.settings)}

    def _draw_sample(self) -> None:
        rows, rng, count = self.rows, np.random.default_rng(self.recipe.seed), len(self.rows.texts)
        self._held = rows.spare(rng, 0.1, whole_groups=not self.old)
        self.asked = np.arange(count) if count <= SAMPLE_ROWS else np.sort(self._held)
        if len(self.pool) >= _POOL_TO_TRUST:
            self._held = self._held[:0]
        drawn = rng.permutation(count)[: SAMPLE_ROWS - len(self._held)]
        firsts = np.unique(rows.targets.strata, return_index=True)[1]
        self.sample = np.unique(np.concatenate([drawn, self.asked, firsts]))
        if not len(self.asked):
            self.asked = self.sample

    def fine_tune(self, augment: Augmenter, checkpoint: Checkpoint | None) -> dict[str, Any]:
        """Keep as much of the change as suits the held-out rows, which may be none of it."""
        rows, members, recipe = self.rows, self._members, self.recipe
        distinct, careful = rows.groups.max() + 1, recipe.precision or recipe.preset == "thorough"
        halved = distinct in _ROWS_TO_HALVE or (careful and distinct >= _ROWS_TO_HALVE.start)
        halved = halved and len(rows.texts) <= SAMPLE_ROWS and not (self.pool or self.old)
        folds = rows.halves() if halved else [self._held]
        guesses = self._guess(self.examples) if self.pool else None
        for member in members:
            member.get_input_embeddings().requires_grad_(False)  # and so spared being copied
            member.approximate = not self.old
        blender, stages = Blender(members), count()

        def run(held: np.ndarray) -> float:
            blender.keep(0)
            for at, member in enumerate(members):
                stage = checkpoint and checkpoint.stage(next(stages))
                epochs = self._run(at, member, held, guesses, augment, stage)
            blender.end_run()
            return epochs

        blends: Sequence[float] = _BLENDS
        if not (halved or self.old):
            blends = [_ONE_BLEND] if len(self._held) < _ROWS_TO_BLEND else [_ONE_BLEND, 1.0]
        trials = {share: self.scores.copy() for share in blends}
        for number, held in enumerate(folds, start=1):
            if halved:
                log.info("Trying fine-tuning on half of the rows (%d of 2).", number)
            epochs = run(held)
            for share in blends if len(held) else ():
                blender.keep(share)
                checked = rows.embedded(self.encoder, self.sample, "Checking")
                scores = self._held_out_scores(checked, np.sort(held))
                trials[share][np.isin(self.asked, held)] = scores
        share = _BLENDS[-1] if len(self.pool) >= _POOL_TO_TRUST else _BLENDS[0]
        if len(held := np.concatenate(folds)):
            share = self._best(trials, held, halved)
        if share and halved:
            log.info("That helped. Fine-tuning on all rows.")
            epochs = run(held[:0])
        blender.keep(share)
        for member in members:
            member.approximate = False
        if not share:
            log.info("Fine-tuning did worse on held-out rows, so the frozen encoder is kept.")
            return {"epochs": 0, "blend": 0.0}
        self.examples = rows.embedded(self.encoder, self.sample)
        if self.pool:
            self._pool_vectors = self.encoder.embed(self.pool, "Embedding unlabelled texts")
        return {"epochs": epochs, "blend": share}

    def _run(
        self,
        at: int,
        member: Any,
        held: np.ndarray,
        guesses: Guesses | None,
        augment: Augmenter,
        stage: Checkpoint | None,
    ) -> float:
        """Fine-tune one encoder on all but the `held` rows, and return the epochs."""
        rows, targets = self.rows, self.rows.targets
        seen = np.setdiff1d(np.arange(len(rows.texts)), held)
        texts, classes = [rows.texts[row] for row in seen], targets.classes[seen]
        start, epochs = (
            self.examples[np.flatnonzero(~np.isin(self.sample, held))],
            self.recipe.epochs_for(len(rows.texts)),
        )
        own = slice(-member.width, None) if at else slice(member.width)
        vectors = start.embeddings[:, own] / np.linalg.norm(
            start.embeddings[:, own], axis=1, keepdims=True
        )
        head: Any
        if self.recipe.multi_label:
            head = LabelDetectors(vectors, start.classes)
        else:
            sums = class_sums(vectors, start.classes, len(targets.names))
            if guesses:
                sums += guesses.shares.T @ guesses.embeddings[:, own]
                texts, classes = self_training.with_confident(texts, classes, guesses)
                epochs = self.recipe.epochs_for(len(texts))
            head = Prototypes(sums)
        # Encoders' word embeddings differ in length severalfold, so epsilon is a share of it.
        length = 1 if self.old else member.get_input_embeddings().weight.norm(dim=1).mean().item()
        objective = Objective(member, head, self.recipe, length)
        fine_tune(objective, texts, replace(targets, classes=classes), epochs, augment, stage)
        return epochs

    def _best(self, trials: dict[float, np.ndarray], held: np.ndarray, halved: bool) -> float:
        """Also adopt the winner's scores as the ones to calibrate and estimate on."""
        judged = np.flatnonzero(np.isin(self.asked, held))
        judged = judged[self.rows.distinct(self.asked[judged])]
        classes = self.rows.targets.classes[self.asked[judged]]
        losses = {share: log_loss(scores[judged], classes) for share, scores in trials.items()}
        if not self.old:
            # Fine-tuning usually helps, and a few rows often say otherwise by chance.
            losses[0.0] = log_loss(self.scores[judged], classes) * (1 + _DOUBT / len(judged))
        share = min(losses, key=losses.__getitem__)
        if share and not self.pool:
            if halved and classes.ndim == 1:
                old, new = (
                    s[judged].argmax(axis=1) == classes for s in (self.scores, trials[share])
                )
                self.gain = max(float(new.mean() - old.mean()), 0.0)
            self.scores, self.tuned = trials[share], self.asked[judged]
        return share

    def head(self) -> Any:
        everything = np.arange(len(self.rows.texts))
        examples = self._completed(self.sample, self.examples, everything)
        if self.pool:
            head, _ = self._solver(examples)(guesses=self._guess(examples))
            # A labelled row lives on in its neighbours' guesses, so none is left to calibrate on.
            scores = head.scores(self.pool, self._pool_vectors)
            return replace(head, temperature=temperature_for(scores, self._pool_confidence))
        if len(self.sample) == len(everything):
            return self._calibrated(self._solver(examples)()[0])
        head, self.scores = self._solver(examples)(unseen=self.asked)
        return self._calibrated(head)

    @property
    def _members(self) -> Sequence[Any]:
        return members_of(self.encoder)

    def _solver(self, examples: Examples) -> Any:
        parts = (examples, self.settings, self.rows.names(self.encoder))
        return partial(self.rows.solve, *parts, balance=self.recipe.balance)

    def _held_out_scores(self, examples: Examples, asked: np.ndarray) -> np.ndarray:
        return self._solver(examples)(unseen=np.searchsorted(self.sample, asked))[1]

    def _calibrated(self, head: Any) -> Any:
        places = self.rows.distinct(self.asked)
        strata = self.rows.targets.strata
        places = places[np.bincount(strata)[strata[self.asked[places]]] > 1]
        if self.tuned is not None:
            # The frozen encoder's many scores steady what the fine-tuned one's few say.
            current = places[np.isin(self.asked[places], self.tuned)]
            places = np.append(places, np.tile(current, len(places) // max(len(current), 1) - 1))
        classes = self.rows.targets.classes[self.asked[places]]
        return calibrate(head, self.scores[places], classes) if len(places) else head

    def _guess(self, examples: Examples) -> Guesses:
        return self_training.guess(self._solver(examples), self.pool, self._pool_vectors)

    def _completed(self, done: np.ndarray, examples: Examples, wanted: np.ndarray) -> Examples:
        """The `wanted` rows in order, embedding those that are not `done`."""
        rest = np.setdiff1d(wanted, done)
        return (examples + self.rows.embedded(self.encoder, rest))[
            np.argsort(np.append(done, rest))
        ]
