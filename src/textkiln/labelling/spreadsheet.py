"""Add texts to the table of labels, to be labelled in a spreadsheet."""

from collections.abc import Sequence

from textkiln.labelling.curve import Curve, learning_curve
from textkiln.labelling.project import RANDOM_EVERY, Project
from textkiln.labelling.quick_model import QuickModel
from textkiln.labelling.vectors import CachedEncoder


def add_next(
    project: Project, count: int, model: Sequence[str] | None, device: str
) -> tuple[int, Curve | None]:
    """How many rows were added, and the learning curve so far."""
    encoder, pool = CachedEncoder(project, model, device), project.pool
    project.update(encoders=list(encoder.names))
    try:
        encoder.remember(pool.texts.values(), "Embedding")
    finally:
        encoder.store()
    project.take_edits()  # It may have been saved again meanwhile.
    fitted = QuickModel.fit(encoder, project.taught())
    taken = {*project.file.places, *project.answered}
    share = (len(taken) + count) // RANDOM_EVERY - len(taken) // RANDOM_EVERY
    free = [key for key in project.reserve if key not in taken]
    chosen = project.chooser(taken)(encoder, count - len(free[:share]))
    drawn = [key for key in free if key not in chosen][: count - len(chosen)]
    # Spread out, so that someone who stops halfway has labelled some of each.
    for number, key in enumerate(drawn, start=1):
        chosen.insert(number * RANDOM_EVERY - 1, key)
    project.synchronise(blank=chosen)
    others = project.unlabelled(encoder.vectors)
    return len(chosen), learning_curve(fitted, project.sample(), others)
