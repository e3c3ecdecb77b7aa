"""A class's name and description as a text, which a head learns from as one more row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import regex

from textkiln.data.segments import has_word
from textkiln.encoders.base import Encoder
from textkiln.heads.examples import Examples


def name_as_text(name: Any, description: str = "") -> str:
    """A label such as "card_arrival" says something of its class; one such as 7 does not."""
    if not (isinstance(name, str) and has_word(name)):
        return description
    words = regex.sub(r"[_\-./]+|(?<=\p{Ll})(?=\p{Lu})", " ", name)
    return f"{words}: {description}" if description else words


def name_examples(
    labels: Sequence[Any], descriptions: Mapping[Any, str], encoder: Encoder
) -> Examples:
    """Of the classes whose name or description says something."""
    said = (name_as_text(label, descriptions.get(label, "")) for label in labels)
    wordy = {number: text for number, text in enumerate(said) if text}
    texts, matrix = list(wordy.values()), np.eye(len(labels), dtype=bool)[list(wordy)]
    return Examples(texts, encoder.embed(texts), matrix)
