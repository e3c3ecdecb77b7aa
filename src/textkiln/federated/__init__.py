"""Federated learning for any `nn.Module`. Knows nothing of text."""

from typing import TYPE_CHECKING

from textkiln.lazy import lazy_names

if TYPE_CHECKING:
    from textkiln.federated.api import simulate as simulate
    from textkiln.federated.images import image_model as image_model
    from textkiln.federated.images import read_idx as read_idx
    from textkiln.federated.partitions import partition as partition

_MODULES = {
    "image_model": "images",
    "partition": "partitions",
    "read_idx": "images",
    "simulate": "api",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
