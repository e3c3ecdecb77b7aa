"""From a teacher and texts to a calibrated student, with a measure of what it loses."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.duplicates import duplicate_groups
from textkiln.data.language import main_language
from textkiln.encoders.static import StaticEncoder
from textkiln.errors import require
from textkiln.fitting.distillation.lessons import Lessons, mixtures, rare_pairs, starting_table
from textkiln.fitting.distillation.student import train_student
from textkiln.fitting.estimate import threshold_for
from textkiln.fitting.withholding import without_rare_names
from textkiln.heads.calibration import match_temperature
from textkiln.heads.head import Head
from textkiln.model.model import Escalation, Model
from textkiln.model.repair import count_words
from textkiln.scores import label_matrix

MAX_TEXTS = 100_000
_FEWEST_TEXTS, _MOST_HELD, _UNLABELLED_TO_JUDGE_BY = 10, 1000, 200
_LABEL_WEIGHT = 0.5
_LARGE_LOSS, _LOW_AGREEMENT = 0.03, 0.9
_KEPT_FACTS = ("text_column", "label_column", "label_separator", "matrix_columns", "language")


def distill(
    teacher: Model,
    texts: Sequence[str],
    labels: Sequence[Any],
    unlabelled: Sequence[str] = (),
    escalate: float = 0.0,
    seed: int = 0,
) -> tuple[Model, list[str]]:
    """The student, and the texts that it was judged on."""
    require(0 <= escalate < 1, f"escalate is {escalate!r}. Use a fraction below 1, such as 0.1.")
    require(seed >= 0, f"seed is {seed!r}. Use a whole number, 0 or more.")
    require(
        not isinstance(teacher.encoder, StaticEncoder),
        "This model is a student already. Distil the model that it was made from.",
    )
    rng, several = np.random.default_rng(seed), teacher.recipe.multi_label
    texts, labels = _gather(texts, labels, unlabelled, rng)
    held = _held(texts, len(labels), rng)
    _check_labels(labels, teacher)
    asked = [texts[row] for row in held]
    language = teacher.provenance.get("language") or main_language(texts)
    # The table shows which word pieces were learnt, so those of rare names must not be.
    texts = without_rare_names(texts, language)
    lessons = Lessons.of(teacher, texts, "Asking the teacher")
    answers, lessons = lessons.targets[held], _with_labels(lessons, labels, teacher)
    changed = [n for n, row in enumerate(held) if texts[row] != asked[n]]
    answers[changed] = teacher.probabilities([asked[n] for n in changed])
    rest = np.setdiff1d(np.arange(len(texts)), held)
    made_up = Lessons.of(teacher, mixtures(lessons[rest].texts, Random(seed)), "Mixing texts")
    bags, start = starting_table(teacher, texts)

    def student(own: Lessons, title: str) -> Model:
        fixed = rare_pairs(bags, own.texts, len(start))
        encoder, head = train_student(bags, start, fixed, own + made_up, several, seed, title)
        return _dressed(teacher.noting({"language": language}), own.texts, encoder, head)

    # A first student shows what the second, which learns from every text, is like on new ones.
    trial = student(lessons[rest], "Trying a student")
    known = [labels[row] for row in held] if held[0] < len(labels) else None
    scores = trial.scores(asked)
    wanted = answers if known is None else _matrix(known, teacher)
    head = replace(trial.head, temperature=match_temperature(scores, wanted, several))
    trial, probabilities = replace(trial, head=head), head.calibrated(scores)
    facts = _judge(teacher, trial, probabilities, answers, known) | {"texts": len(texts)}
    model = student(lessons, "Training the student")
    model = replace(model, head=replace(model.head, temperature=head.temperature))
    if teacher.recipe.precision:
        model = replace(model, threshold=_threshold(teacher, probabilities, wanted))
    if escalate:
        margins = trial.margins(probabilities)
        least = float(np.quantile(margins, escalate))
        model = replace(model, escalation=Escalation(teacher, least))
        mixed = np.where((margins < least)[:, None], answers, probabilities)
        agreement = _score(teacher, mixed, teacher.decide(answers, 0))
        facts |= {"escalate": escalate, "agreement_with_escalation": agreement}
    return model.noting({"distillation": facts}), asked


def _gather(
    texts: Sequence[str], labels: Sequence[Any], unlabelled: Sequence[str], rng: np.random.Generator
) -> tuple[list[str], list[Any]]:
    """The labelled texts and then the others, with the labels of the first."""
    rows, known = [row for row, text in enumerate(texts) if text.strip()], set(texts)
    others = [text for text in dict.fromkeys(unlabelled) if text.strip() and text not in known]
    if (total := len(rows) + len(others)) > MAX_TEXTS:
        log.info("Using a random %s of %s texts, labelled first.", f"{MAX_TEXTS:,}", f"{total:,}")
        rows = [rows[n] for n in np.sort(rng.permutation(len(rows))[:MAX_TEXTS])]
        others = [others[n] for n in rng.permutation(len(others))[: MAX_TEXTS - len(rows)]]
    return [texts[row] for row in rows] + others, [labels[row] for row in rows]


def _held(texts: list[str], labelled: int, rng: np.random.Generator) -> np.ndarray:
    """Unlabelled texts if there are enough, since the teacher may know the others by heart."""
    groups = duplicate_groups(texts)
    require(len(set(groups)) >= _FEWEST_TEXTS, f"Distilling needs {_FEWEST_TEXTS} different texts.")
    by_labels = labelled and len(texts) - labelled < _UNLABELLED_TO_JUDGE_BY
    rows = np.arange(labelled) if by_labels else np.arange(labelled, len(texts))
    # A text with a duplicate would be learnt through that.
    alone = rows[np.bincount(groups)[groups[rows]] == 1]
    rows = alone if len(alone) >= min(_FEWEST_TEXTS, len(rows)) else rows
    return np.sort(rng.permutation(rows)[: min(-(-len(rows) // 5), _MOST_HELD)])


def _matrix(labels: Sequence[Any], teacher: Model) -> np.ndarray:
    rows = labels if teacher.recipe.multi_label else [[label] for label in labels]
    return label_matrix([list(map(str, row)) for row in rows], list(map(str, teacher.labels)))


def _check_labels(labels: list[Any], teacher: Model) -> None:
    several = teacher.recipe.multi_label
    given = {str(x) for row in labels for x in (row if several else [row])}
    if unknown := sorted(given - set(map(str, teacher.labels))):
        require(
            unknown != sorted(given),
            "The teacher knows none of these labels. Is it the right model, and the right column?",
        )
        names = some(list(map(repr, unknown)))
        log.warning("The teacher lacks the labels %s, so its own answers take their place.", names)


def _with_labels(lessons: Lessons, labels: list[Any], teacher: Model) -> Lessons:
    right, targets = _matrix(labels, teacher), lessons.targets.copy()
    rows = np.flatnonzero(teacher.recipe.multi_label | right.any(axis=1))
    targets[rows] += _LABEL_WEIGHT * (right[rows] - targets[rows])
    return replace(lessons, targets=targets)


def _dressed(teacher: Model, texts: list[str], encoder: StaticEncoder, head: Head) -> Model:
    facts = {name: teacher.provenance[name] for name in _KEPT_FACTS if name in teacher.provenance}
    words = count_words(texts) if teacher.recipe.repair else {}
    recipe = replace(teacher.recipe, augment="typos")
    return replace(
        teacher, encoder=encoder, head=head, recipe=recipe, word_counts=words, provenance=facts
    )


def _threshold(teacher: Model, found: np.ndarray, wanted: np.ndarray) -> float:
    """For the teacher's precision. `wanted` has each label's chance of being right."""
    if not teacher.recipe.multi_label:
        answers = np.arange(len(found)), found.argmax(axis=1)
        found, wanted = found[answers], wanted[answers]
    own = threshold_for(found.ravel(), wanted.ravel(), teacher.recipe.precision)
    return max(own, teacher.threshold)  # The teacher may answer under it too.


def _score(model: Model, probabilities: np.ndarray, labels: list[Any]) -> float:
    """Accuracy, or with several labels micro-F1. Labels are compared as text."""
    several = model.recipe.multi_label
    labels = [list(map(str, row)) if several else str(row) for row in labels]
    scores = replace(model, labels=list(map(str, model.labels))).score(probabilities, labels)
    return scores["micro_f1" if several else "accuracy"]


def _judge(
    teacher: Model, trial: Model, found: np.ndarray, answers: np.ndarray, labels: list[Any] | None
) -> dict[str, Any]:
    facts = {"held_out": len(found), "agreement": _score(trial, found, teacher.decide(answers, 0))}
    large = facts["agreement"] < _LOW_AGREEMENT
    if labels is not None:
        facts["score"] = _score(trial, found, labels)
        if estimate := teacher.provenance.get("estimate"):
            facts["teachers_estimate"] = estimate.get("micro_f1", estimate["accuracy"])
            large = facts["teachers_estimate"] - facts["score"] > _LARGE_LOSS
    if large:
        log.warning(
            "The student may be clearly less accurate than its teacher: they agree on only %.0f%% "
            "of held-out texts. Evaluate both. More --unlabelled texts, or --escalate, can help.",
            100 * facts["agreement"],
        )
    return facts | {"large_loss": large}
