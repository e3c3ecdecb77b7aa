"""A folder of IDX images as a federated experiment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from textkiln.errors import require
from textkiln.federated.options import Training
from textkiln.federated.plan import Plan
from textkiln.federated.settings import Privacy, Rounds
from textkiln.federated.simulation.experiment import Outcome
from textkiln.federated.simulation.module_run import train_module
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.simulation.simulator import Execution
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.federated.tasks.modules.images import idx_files, image_model, read_idx
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.task import ModuleTask


class ImageExperiment:
    site_names: Sequence[str] = ()
    texts: Sequence[str] = ()

    def __init__(self, folder: Path, test: Path | None, architecture: str) -> None:
        self._images, self._classes = read_idx(folder)
        shape, classes = tuple(self._images.shape[1:]), int(self._classes.max()) + 1
        self._build: dict[str, Any] = {"name": architecture, "shape": shape, "classes": classes}
        self.labels: Sequence[Any] = [str(label) for label in self._classes.tolist()]
        self.test = None
        require(test is None or test.is_dir(), "For images, --test is a folder of IDX files.")
        if test or any(idx_files(folder, "test")):
            self.test = Rows(read_idx(test or folder, "test"))
            same_size = self.test.arrays[0].shape[1:] == shape
            require(same_size, "The test images are not of the training images' size.")

    def plan(self, training: Training, privacy: Privacy, sites: int) -> Plan:
        plan = training.plan(Plan(privacy), sites, {"strategy": Rounds.strategy})
        advice = "For images, use --strategy fedavg or another."
        require(plan.rounds, f"{plan.strategy} is for text. {advice}")
        return plan

    def federate(self, plan: Any, sites: SiteRows, held: SiteRows, where: Execution) -> Outcome:
        template = image_model(**self._build, seed=plan.seed)
        task = ModuleTask(template, rank=plan.lora or None, seed=plan.seed)
        task.sites = {name: self._rows(rows) for name, rows in sites.items()}
        validation = {name: self._rows(rows) for name, rows in held.items()}
        done = train_module(task, plan.rounds, where, self.test, validation)

        def save(folder: Path, extras: Mapping[str, str]) -> None:
            save_module(done.model, folder, {"architecture": self._build}, plan.rounds, extras)

        return done.history, save

    def _rows(self, rows: np.ndarray) -> Rows:
        return Rows((self._images[rows], self._classes[rows]))
