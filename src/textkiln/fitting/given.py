"""What a Python user gives to learn from, as `Material`."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from textkiln.data.arguments import Classes, Texts, described, read_labels, text_list, with_text
from textkiln.errors import require
from textkiln.fitting.material import Material
from textkiln.model.recipe import Recipe


def as_material(
    recipe: Recipe,
    names: Sequence[str],
    texts: Texts,
    labels: Iterable[Any],
    sample_weight: Iterable[float] | None = None,
    unlabelled: Texts = (),
    classes: Classes = (),
    groups: Iterable[Hashable] | None = None,
    times: Iterable[Any] | None = None,
    validation: tuple[Texts, Iterable[Any]] | None = None,
) -> tuple[Material, list[Any] | None]:
    """And the labels' order, if they came as a matrix. Frames are read by the columns `names`."""
    labels = () if labels is None else labels  # as a pipeline passes for none
    rows, (answers, columns) = (
        text_list(texts, columns=names),
        read_labels(labels, recipe.multi_label),
    )
    named = dict.fromkeys(columns, "") | described(classes)
    require(rows or named, "There are no texts to train on.")
    own = with_text(rows, answers, weights=sample_weight, groups=groups, times=times)
    if validation is not None:
        require(len(validation) == 2, "Pass `validation=` as (texts, labels).")
        answers = read_labels(validation[1], recipe.multi_label)[0]
        own["validation"] = Material(**with_text(text_list(validation[0], columns=names), answers))
    pool = text_list(unlabelled, True, names)
    return Material(**own, classes=named, unlabelled=pool), columns or None
