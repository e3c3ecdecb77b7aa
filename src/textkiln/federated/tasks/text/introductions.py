"""What the sites say of their texts, as far as it can be believed."""

import json
from collections.abc import Sequence
from statistics import mode
from typing import Any, get_args

from textkiln._support.progress import log
from textkiln.encoders.spec import Reading
from textkiln.federated.messages import Record


def what_most_say(about: Sequence[Record]) -> Record:
    """The language, the text columns and the ways to read them, if any site names them."""
    found = {}
    for key in ("language", "text_column"):
        told = [value for site in about if _is_names(value := site.get(key), key != "language")]
        if told:
            found[key] = json.loads(mode(map(json.dumps, told)))
        if told and any(value != found[key] for value in told):
            what = key.replace("_", " ")
            log.warning("The sites differ in their %s. The model notes %s.", what, found[key])
    each: list[Any] = [
        own if _is_names(own := site.get("readings"), True) else [] for site in about
    ]
    ways = [way for way in get_args(Reading)[1:] if all(way in own for own in each)]
    return found | {"readings": ways}


def _is_names(value: Any, several: bool) -> bool:
    names = value if several else [value]
    return isinstance(names, list) and bool(names) and all(isinstance(x, str) for x in names)
