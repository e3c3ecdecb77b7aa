"""A model folder's README, in the form that the Hugging Face Hub shows as a model card."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

CARD_FILE = "README.md"
_PLAIN = re.compile(r"\w(?:[\w ./:+-]*\w)?")


def card(metadata: Mapping[str, Any], sections: Mapping[str, str]) -> str:
    """The first section's title is the card's. Metadata without a value is left out."""
    # JSON is also YAML, and quotes whatever needs it.
    front = "".join(f"{key}: {json.dumps(value)}\n" for key, value in metadata.items() if value)
    body = "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items())
    note = "<!-- Saving a model over this folder writes this card anew. -->"
    return f"---\n{front}---\n\n{body[1:]}\n\n{note}\n"


def literal(value: object) -> str:
    """A user's text as code, in which nothing can act as Markdown or HTML."""
    text = str(value)
    if _PLAIN.fullmatch(text):
        return f"`{text}`"
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    escaped = (
        f"&#{ord(c)};" if c.isascii() and not (c.isalnum() or c == " ") else c for c in shown
    )
    return f"<code>{''.join(escaped)}</code>"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
