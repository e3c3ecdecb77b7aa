"""Load a spaCy pipeline as it was saved, less the components that cannot change the result."""

from itertools import takewhile
from pathlib import Path
from typing import Any

from textkiln.annotation.settings import Settings
from textkiln.errors import InputError, first_line, require

_FIND_ENTITIES = ("ner", "beam_ner", "entity_ruler", "entity_linker")


def load_pipeline(spacy: Any, settings: Settings) -> Any:
    source = _pipeline_folder(spacy, str(settings.model))
    try:
        config = spacy.util.load_config(source / "config.cfg")
        names, disabled = config["nlp"]["pipeline"], config["nlp"]["disabled"]
        kinds = {name: config["components"][name].get("factory") for name in names}
        senters = [name for name in names if settings.fast and kinds[name] == "senter"]
        unused = [name for name in disabled if name not in senters]
        unused += [name for name in names if senters and kinds[name] == "parser"]
        if not settings.entities:
            # Earlier in the pipeline, another component might read their entities.
            running = [name for name in names if name not in unused]
            unused += takewhile(lambda name: kinds[name] in _FIND_ENTITIES, running[::-1])
        nlp = spacy.load(source, exclude=unused)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"Cannot load a spaCy pipeline from {source}: {first_line(error)}"
        ) from error
    for name in senters:
        nlp.enable_pipe(name)
    assigned = {field for name in nlp.pipe_names for field in nlp.get_pipe_meta(name).assigns}
    for wanted, fields, component, keyword in (
        (settings.dependencies, {"token.dep"}, "parser", "dependencies"),
        (settings.entities, {"doc.ents", "doc.spans"}, "ner", "entities"),
    ):
        require(
            assigned & fields or not wanted,
            f"This pipeline has no {component}. Choose another, or leave out `{keyword}=True`.",
        )
    return nlp


def _pipeline_folder(spacy: Any, model: str) -> Path:
    if Path(model).is_dir():
        folder = Path(model)
    else:
        require(
            spacy.util.is_package(model),
            f"The spaCy pipeline {model} is not installed. Run: python -m spacy download {model}",
        )
        folder = spacy.util.get_package_path(model)
    # An installed package keeps the pipeline in a subfolder named for its version.
    configs = [*folder.glob("config.cfg"), *sorted(folder.glob("*/config.cfg"))]
    return configs[0].parent if configs else folder
