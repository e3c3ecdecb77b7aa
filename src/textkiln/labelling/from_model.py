"""Start a project from a model: its classes, and first the texts that it does not know."""

from itertools import chain, zip_longest

from textkiln._support.phrases import count
from textkiln._support.progress import log
from textkiln.labelling.pool import text_id
from textkiln.labelling.project import Project
from textkiln.model.model import Model
from textkiln.monitoring.unknown import MAX_TEXTS, scored, unknown_themes

_THEMES, _WITHOUT_THEMES = 20, 10


def ask_first_what_is_unknown(project: Project, model: Model) -> None:
    """The typical texts of each theme in turn, so that every new class soon comes up."""
    taken = project.answered
    texts = [text for key, text in project.pool.texts.items() if key not in taken][:MAX_TEXTS]
    if not texts:
        return
    rows, scores = scored(model, texts, repair=True)
    if themes := unknown_themes(model, texts, rows, scores)[:_THEMES]:
        first = list(filter(None, chain(*zip_longest(*(own.examples for own in themes)))))
    else:
        confidences = model.confidences(model.head.link(scores))
        first = [texts[rows[at]] for at in confidences.argsort(kind="stable")[:_WITHOUT_THEMES]]
    project.first = list(map(text_id, first))
    log.info("Asking first about %s that the model knows least.", count(len(first), "text"))
