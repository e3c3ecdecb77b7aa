"""A new model from an earlier one and today's rows, and how its answers differ."""

from dataclasses import dataclass, replace
from operator import ne
from typing import Any, Self

from textkiln.errors import require
from textkiln.fitting.lineage import Inherited
from textkiln.fitting.material import Material
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe

_MOST_COMPARED = 1000


def updated_recipe(earlier: Recipe, given: dict[str, Any]) -> Recipe:
    """Only the head is solved again, unless a preset or epochs are `given`."""
    require("model" not in given, "The earlier model has its own encoder. Leave out `model=`.")
    own: dict[str, Any] = {"epochs": None if "preset" in given else 0}
    if given.get("epochs") and earlier.preset == "fast":
        own["preset"] = "standard"
    return replace(earlier, **own | given)


@dataclass(frozen=True)
class Update:
    inherited: Inherited
    classes: list[str]  # the earlier model's
    texts: list[str]  # to compare the two models on
    kind: str  # of those texts
    before: list[Any]

    @classmethod
    def of(cls, earlier: Model, material: Material, recipe: Recipe) -> Self:
        require(material.texts, "Updating a model needs labelled rows: the earlier ones too.")
        inherited = Inherited.of(earlier, recipe)
        # A model nearly always gives its training rows their labels, so other texts tell more.
        kinds = {
            "unlabelled": list(material.unlabelled),
            "validation": material.validation.texts if material.validation else [],
            "training": material.texts,
        }
        kind, texts = next(item for item in kinds.items() if item[1])
        texts = texts[:: -(-len(texts) // _MOST_COMPARED)]
        if inherited.encoder.spec == earlier.encoder.spec:
            earlier = replace(earlier, encoder=inherited.encoder)  # to embed each text only once
        return cls(inherited, earlier.task.as_text().labels, texts, kind, _answers(earlier, texts))

    def changes(self, model: Model) -> dict[str, Any]:
        if not model.provenance.get("blend"):
            model = replace(model, encoder=self.inherited.encoder)
        now = model.task.as_text().labels
        return {
            "added": sorted(set(now) - set(self.classes)),
            "retired": sorted(set(self.classes) - set(now)),
            "compared_on": self.kind,
            "texts": len(self.texts),
            "changed": sum(map(ne, self.before, _answers(model, self.texts))),
        }


def _answers(model: Model, texts: list[str]) -> list[Any]:
    decided = model.decide(model.probabilities(texts, title="Comparing"))
    return [set(map(str, model.task.listed(answer))) for answer in decided]
