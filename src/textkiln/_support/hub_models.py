"""A textkiln model that is named by its place on the Hugging Face Hub."""

import re
from pathlib import Path

from textkiln._support.cards import CARD_FILE
from textkiln._support.manifest import MANIFEST, listed_files
from textkiln.errors import InputError, first_line

_NAME = re.compile(r"(?P<name>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)


def model_place(source: Path) -> Path:
    """The folder itself, or for `owner/name` or `owner/name@revision` its copy in the cache."""
    found = _NAME.fullmatch(source.as_posix())
    # Within a folder that is here, it is a path with a mistake, which the Hub need not hear of.
    if not found or Path(found["owner"]).exists():
        return source
    import huggingface_hub as hub

    name = found["name"]
    try:
        folder = Path(hub.hf_hub_download(name, MANIFEST, revision=found["revision"])).parent
        for file in listed_files(folder):
            if Path(file).name != CARD_FILE:  # The card may have been deleted.
                hub.hf_hub_download(name, file, revision=folder.name)
    except Exception as error:  # The client passes on its HTTP library's errors too.
        raise InputError(
            f"{source} is no folder here, and the Hugging Face Hub gave no textkiln model of that "
            f"name ({first_line(error)[:200]})."
        ) from error
    return folder
