"""An encoder that textkiln fine-tuned may know the rows by heart, so it is never scored on them.

A model keeps no record of its rows. The pretrained encoder that it came from stands in for it.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from textkiln._support.manifest import MANIFEST, stated_format
from textkiln._support.progress import log
from textkiln.data.tables.names import listed
from textkiln.encoders.combined import Combined
from textkiln.encoders.defaults import spec_for
from textkiln.encoders.loading import load_encoder
from textkiln.encoders.remembering import Remembering
from textkiln.encoders.spec import EncoderSpec
from textkiln.encoders.transformer import TransformerEncoder
from textkiln.errors import InputError, require
from textkiln.model.folder import FORMAT
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe


@dataclass(frozen=True)
class Inherited:
    """An earlier model's encoder, for a new model to be built on."""

    encoder: Remembering
    facts: dict[str, Any]  # of its fine-tuning, if it had any

    @classmethod
    def of(cls, earlier: Model, recipe: Recipe) -> Self:
        """It reads as much of a text as the `recipe` says."""
        members, facts = [own.whole() for own in earlier.encoder.members], earlier.provenance
        require(
            all(isinstance(own, TransformerEncoder) for own in members),
            "A student or an export cannot be updated. Update the model that it was made from.",
        )
        reach = {"max_length": recipe.max_length, "windows": recipe.windows, "reach": recipe.reach}
        encoder = _like(earlier.encoder, [own.with_spec(**reach) for own in members])
        source = members[0].spec.source
        origin = facts.get("pretrained", pretrained_source(source))
        tuned = _is_tuned(facts) or "pretrained" in facts or origin != source
        known = {"pretrained": origin, "epochs": facts.get("epochs", 0)}
        return cls(Remembering(encoder), known if tuned else {})

    def stand_in(self, device: str) -> Remembering | None:
        """The encoder to score in its place. None if that is not there."""
        if not self.facts:
            return self.encoder
        specs = [own.spec for own in self.encoder.members]
        origins = [self.facts["pretrained"], *(pretrained_source(own.source) for own in specs[1:])]
        members = [_loaded(_from(*pair), device) for pair in zip(origins, specs, strict=True)]
        _explain("the earlier model's encoder", all(members) and " + ".join(origins))
        return Remembering(_like(self.encoder.inner, members)) if all(members) else None


def pretrained_source(source: str, seen: tuple[Path, ...] = ()) -> str:
    """The encoder that this one was fine-tuned from, or itself if it never was; "" if unknown."""
    if stated_format(folder := Path(source)) != FORMAT.name:
        return source
    if folder.resolve() in seen:
        return ""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    facts, parent = manifest["provenance"], [*listed(manifest["settings"]["model"]), ""][0]
    if "pretrained" in facts:
        return facts["pretrained"]
    origin = parent and pretrained_source(parent, (*seen, folder.resolve()))
    return origin if _is_tuned(facts) or origin != parent else source


def stand_ins(recipe: Recipe, device: str) -> dict[str, str] | None:
    """Each candidate, by the encoder to score in its place. None if one of those is not there."""
    found = {pretrained_source(name): name for name in reversed(recipe.model or ())}
    for origin, own in found.items():
        if origin == own:
            continue
        [spec] = replace(recipe, model=(origin,)).encoders(list)
        _explain(own, there := _loaded(spec, device) and origin)
        if not there:
            return None
    return dict(reversed(found.items()))


def _is_tuned(provenance: dict[str, Any]) -> bool:
    return bool(provenance.get("epochs") or provenance.get("federation", {}).get("rounds"))


def _explain(own: str, origin: object) -> None:
    seen = f"textkiln fine-tuned {own}, perhaps on these very rows"
    if origin:
        log.info("%s. So %s is scored in its place, unless you give `validation=`.", seen, origin)
    else:
        advice = "For a true one, give new rows as `validation=`."
        log.warning("The estimate is a floor, from the texts' letters alone: %s. %s", seen, advice)


def _like(encoder: object, members: list[Any]) -> Any:
    return Combined(members, encoder.scales) if isinstance(encoder, Combined) else members[0]


def _from(origin: str, spec: EncoderSpec) -> EncoderSpec:
    if origin == spec.source:
        return spec
    known = spec_for(origin)
    return replace(spec, source=origin, revision=known.revision, prompt=known.prompt)


def _loaded(spec: EncoderSpec, device: str) -> TransformerEncoder | None:
    if not spec.source or not (Path(spec.source).is_dir() or "/" in spec.source):
        return None
    try:
        return load_encoder(spec, device)
    except InputError:
        return None
