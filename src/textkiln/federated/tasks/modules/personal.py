"""Tensors that stay at their site, as in FedBN or with a head for each site."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn

from textkiln._support.phrases import some
from textkiln._support.progress import log
from textkiln.errors import require
from textkiln.federated.weights import travelling

Pattern = str | type[nn.Module]


def local_names(model: nn.Module, patterns: Pattern | Iterable[Pattern]) -> list[str]:
    names, found = list(travelling(model)), set()
    for pattern in [patterns] if isinstance(patterns, str | type) else patterns:
        matched = _matching(model, names, pattern)
        require(
            matched,
            f"local={pattern!r} matches no tensor that travels. Give a layer's name or class, or a "
            f"pattern such as 'head.*' or '*norm*'. The tensors are {some(names[::-1], limit=12)}.",
        )
        found.update(matched)
    require(
        len(found) < len(names), "local= matches every tensor, so the sites would share nothing."
    )
    kept = [name for name in names if name in found]
    if kept:
        log.info("These stay at their sites: %s.", some(kept, limit=12))
    return kept


def _matching(model: nn.Module, names: list[str], pattern: Pattern) -> list[str]:
    if isinstance(pattern, type):
        owners = tuple(f"{n}." for n, part in model.named_modules() if isinstance(part, pattern))
        return [name for name in names if name.startswith(owners)]
    # A name that is not at the top is looked for at any depth.
    for start in ("", "*."):
        shapes = (start + pattern, f"{start}{pattern}.*")
        if matched := [n for n in names if any(fnmatchcase(n, shape) for shape in shapes)]:
            return matched
    return []
