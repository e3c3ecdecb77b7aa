"""From a teacher and texts to a calibrated student, with a measure of what it loses."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.splits import Splitter
from textkiln.encoders.static import StaticEncoder
from textkiln.errors import require
from textkiln.fitting.distillation.lessons import (
    Lessons,
    mixtures,
    rare_pairs,
    starting_table,
    strangers,
)
from textkiln.fitting.distillation.student import train_student
from textkiln.fitting.estimate import threshold_for
from textkiln.fitting.withholding import without_rare_names
from textkiln.model.model import Escalation, Model
from textkiln.model.repair import count_words
from textkiln.model.vocabulary import Spelling
from textkiln.tasks.base import Task
from textkiln.tasks.scores import score_tally, tally

MAX_TEXTS = 100_000
_FEWEST_TEXTS, _MOST_HELD, _UNLABELLED_TO_JUDGE_BY = 10, 1000, 200
_LABEL_WEIGHT = 0.5
_LARGE_LOSS, _LOW_AGREEMENT = 0.03, 0.9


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
    require(
        not teacher.encoder.reads_pairs,
        "This model reads how two texts relate, which a student's bag of words cannot. "
        "For a faster copy, export it with `int8=True`.",
    )
    task = teacher.task
    texts, labels = _gather(texts, labels, unlabelled, np.random.default_rng(seed))
    (held, rest), labels = _split(texts, len(labels), seed), _as_the_teachers(labels, task)
    asked = [texts[row] for row in held]
    language = teacher.provenance.get("language") or main_language(texts)
    # The table shows which word pieces were learnt, so those of rare names must not be.
    texts = without_rare_names(texts, language)
    lessons = Lessons.of(teacher, texts, "Asking the teacher")
    scores, lessons = lessons.scores[held], _with_labels(lessons, labels, task)
    if changed := [n for n, row in enumerate(held) if texts[row] != asked[n]]:
        scores[changed] = teacher.scores([asked[n] for n in changed])
    answers, link, rng = teacher.head.link(scores), teacher.head.link, Random(seed)
    others = mixtures(lessons[rest].texts, rng)
    if link.familiarity(scores) is not None:
        others += strangers(lessons[rest].texts, language, rng)
    made_up = Lessons.of(teacher, others, "Mixing texts")
    bags, start = starting_table(teacher, texts)

    def student(own: Lessons, title: str) -> Model:
        fixed = rare_pairs(bags, own.texts, len(start))
        encoder, head = train_student(bags, start, fixed, own + made_up, link, seed, title)
        spelling = Spelling(count_words(own.texts) if teacher.recipe.repair else {}, language)
        recipe, facts = replace(teacher.recipe, augment="typos"), {"language": language}
        facts |= {key: own for key, own in teacher.provenance.items() if key == "usual"}
        return replace(
            teacher, encoder=encoder, head=head, recipe=recipe, spelling=spelling, provenance=facts
        )

    # A first student shows what the second, which learns from every text, is like on new ones.
    trial = student(lessons[rest], "Trying a student")
    known = [labels[row] for row in held] if held[0] < len(labels) else None
    scores = trial.scores(asked)
    wanted = answers if known is None else task.matrix(known)
    head = replace(trial.head, link=trial.head.link.matched(scores, wanted))
    trial, probabilities = replace(trial, head=head), head.link(scores)
    facts = _judge(teacher, trial, probabilities, answers, known) | {"texts": len(texts)}
    model = student(lessons, "Training the student")
    model = replace(model, head=replace(model.head, link=head.link))
    if goal := teacher.recipe.precision:
        offers = task.offers(probabilities)
        own, reached = threshold_for(probabilities[offers], wanted[offers], goal)
        if reached < goal:
            message = "The student's held-out texts show a precision of only %.1f%%. Evaluate it."
            log.warning(message, 100 * reached)
        # The teacher may answer under it too.
        model = replace(model, threshold=max(own, teacher.threshold))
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


def _split(texts: list[str], labelled: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to judge a first student by, and those for it to learn from.

    The first are unlabelled if there are enough, since the teacher may know the others by heart.
    """
    splitter, everything = Splitter.of(texts, seed=seed), np.arange(len(texts))
    enough = len(splitter.distinct(everything)) >= _FEWEST_TEXTS
    require(enough, f"Distilling needs {_FEWEST_TEXTS} different texts.")
    by_labels = labelled and len(texts) - labelled < _UNLABELLED_TO_JUDGE_BY
    rows = everything[:labelled] if by_labels else everything[labelled:]
    held = splitter.hold_out(min(0.2, _MOST_HELD / len(rows)), rows)
    judged = np.intersect1d(held, rows)
    return judged[splitter.distinct(judged)], np.setdiff1d(everything, held)


def _as_the_teachers(labels: list[Any], task: Task) -> list[Any]:
    """Labels are compared as text. Those that the teacher lacks stay text."""
    known = {str(label): label for label in task.labels}
    rows = [list(map(str, task.listed(answer))) for answer in labels]
    given = {label for row in rows for label in row}
    if unknown := sorted(given - known.keys()):
        require(
            unknown != sorted(given),
            "The teacher knows none of these labels. Is it the right model, and the right column?",
        )
        names = some(list(map(repr, unknown)))
        log.warning("The teacher lacks the labels %s, so its own answers take their place.", names)
    return [task.answer([known.get(label, label) for label in row]) for row in rows]


def _with_labels(lessons: Lessons, labels: list[Any], task: Task) -> Lessons:
    right, targets = task.known.matrix(labels), lessons.targets.copy()
    rows = np.flatnonzero(task.several | right.any(axis=1))
    targets[rows] += _LABEL_WEIGHT * (right[rows] - targets[rows])
    familiarity, rows = lessons.familiarity.copy(), np.flatnonzero(task.matrix(labels).any(axis=1))
    familiarity[rows] += _LABEL_WEIGHT * (right[rows].any(axis=1) - familiarity[rows])
    return replace(lessons, targets=targets, familiarity=familiarity)


def _score(model: Model, probabilities: np.ndarray, labels: list[Any]) -> float:
    counts = tally(model.task, labels, model.decide(probabilities, 0))
    return score_tally(model.task, counts)[model.task.main_measure]


def _judge(
    teacher: Model, trial: Model, found: np.ndarray, answers: np.ndarray, labels: list[Any] | None
) -> dict[str, Any]:
    facts = {"held_out": len(found), "agreement": _score(trial, found, teacher.decide(answers, 0))}
    large = facts["agreement"] < _LOW_AGREEMENT
    if labels is not None:
        facts["score"] = _score(trial, found, labels)
        if estimate := teacher.provenance.get("estimate"):
            facts["teachers_estimate"] = estimate[teacher.task.main_measure]
            large = facts["teachers_estimate"] - facts["score"] > _LARGE_LOSS
    if large:
        log.warning(
            "The student may be clearly less accurate than its teacher: they agree on only %.0f%% "
            "of held-out texts. Evaluate both. More `unlabelled=` texts, or `escalate=`, can help.",
            100 * facts["agreement"],
        )
    return facts | {"large_loss": large}
