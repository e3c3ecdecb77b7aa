"""Federated learning, of a text classifier or of any `nn.Module`. Start at `run`."""

from typing import TYPE_CHECKING

from textkiln._support.lazy import lazy_names

if TYPE_CHECKING:
    from textkiln.federated.simulation.partitions import partition as partition
    from textkiln.federated.strategies.base import Strategy as Strategy
    from textkiln.federated.tasks.modules.definition import Task as Task
    from textkiln.federated.tasks.modules.folder import load_weights as load_weights
    from textkiln.federated.tasks.modules.images import image_model as image_model
    from textkiln.federated.tasks.modules.images import read_idx as read_idx
    from textkiln.federated.tasks.modules.simulate import simulate as simulate

_MODULES = {
    "Strategy": "strategies.base",
    "Task": "tasks.modules.definition",
    "image_model": "tasks.modules.images",
    "load_weights": "tasks.modules.folder",
    "partition": "simulation.partitions",
    "read_idx": "tasks.modules.images",
    "simulate": "tasks.modules.simulate",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
