"""An encoder that textkiln fine-tuned may know the rows by heart, so it is never scored on them.

A model keeps no record of its rows. The pretrained encoder that it came from stands in for it.
"""

import json
from dataclasses import replace
from pathlib import Path

from textkiln._support.manifest import MANIFEST, stated_format
from textkiln._support.progress import log
from textkiln.data.tables.names import listed
from textkiln.encoders.loading import load_encoder
from textkiln.errors import InputError
from textkiln.model.folder import FORMAT
from textkiln.model.recipe import Recipe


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
    tuned = facts.get("epochs") or facts.get("federation", {}).get("rounds")
    return origin if tuned or origin != parent else source


def stand_ins(recipe: Recipe, device: str) -> dict[str, str] | None:
    """Each candidate, by the encoder to score in its place. None if one of those is not there."""
    found = {pretrained_source(name): name for name in reversed(recipe.model or ())}
    for origin, own in found.items():
        if origin == own:
            continue
        seen = f"textkiln fine-tuned {own}, perhaps on these very rows"
        if not _loads(replace(recipe, model=(origin,)), device):
            log.warning("There is no estimate: %s. For one, give new rows as `validation=`.", seen)
            return None
        log.info("%s. So %s is scored in its place, unless you give `validation=`.", seen, origin)
    return dict(reversed(found.items()))


def _loads(recipe: Recipe, device: str) -> bool:
    [spec] = recipe.encoders(list)
    if not spec.source or not (Path(spec.source).is_dir() or "/" in spec.source):
        return False
    try:
        load_encoder(spec, device)
    except InputError:
        return False
    return True
