"""Federated learning for any `nn.Module`; it knows nothing of text. Start at `engine`."""

from typing import TYPE_CHECKING

from textkiln._support.lazy import lazy_names

if TYPE_CHECKING:
    from textkiln.federated.modules.definition import Task as Task
    from textkiln.federated.modules.folder import load_weights as load_weights
    from textkiln.federated.modules.images import image_model as image_model
    from textkiln.federated.modules.images import read_idx as read_idx
    from textkiln.federated.simulation.api import simulate as simulate
    from textkiln.federated.simulation.partitions import partition as partition
    from textkiln.federated.strategies.base import Strategy as Strategy

_MODULES = {
    "Strategy": "strategies.base",
    "Task": "modules.definition",
    "image_model": "modules.images",
    "load_weights": "modules.folder",
    "partition": "simulation.partitions",
    "read_idx": "modules.images",
    "simulate": "simulation.api",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
