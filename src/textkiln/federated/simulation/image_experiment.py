"""A folder of IDX images as the subject of a study."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import save_file
from torch import nn

from textkiln.devices import choose_device
from textkiln.errors import InputError, require
from textkiln.federated.settings import Rounds
from textkiln.federated.simulation.api import module_scorer
from textkiln.federated.simulation.experiment import Outcome, SiteRows
from textkiln.federated.simulation.images import idx_files, image_model, read_idx
from textkiln.federated.simulation.module_task import ModuleTask, Rows
from textkiln.federated.simulation.simulator import Execution, run_simulation
from textkiln.folders import model_folder
from textkiln.storage import Format

FORMAT = Format("textkiln image model", 1)


class ImageSubject:
    def __init__(self, folder: Path, test: Path | None, architecture: str) -> None:
        self._images, self._classes = read_idx(folder)
        self._architecture = architecture
        self.labels = [str(label) for label in self._classes.tolist()]
        self.test = None
        require(test is None or test.is_dir(), "For images, --test is a folder of IDX files.")
        if test or any(idx_files(folder, "test")):
            self.test = Rows(read_idx(test or folder, "test"))
            same_size = self.test.arrays[0].shape[1:] == self._images.shape[1:]
            require(same_size, "The test images are not of the training images' size.")

    def default_settings(self, strategy: str) -> dict[str, Any]:
        return {}

    def federate(
        self, sites: SiteRows, validation: SiteRows, settings: Rounds | None, execution: Execution
    ) -> Outcome:
        if settings is None:
            raise InputError("one-round is for text. For images, use --strategy fedavg or another.")
        build: dict[str, Any] = {
            "name": self._architecture,
            "shape": tuple(self._images.shape[1:]),
            "classes": int(self._classes.max()) + 1,
        }
        template = image_model(**build, seed=settings.seed)
        task = ModuleTask(
            template, list(map(self._rows, sites.values())), nn.functional.cross_entropy
        )
        model = task.model(choose_device(execution.device))
        scores = module_scorer(self.test, {name: self._rows(r) for name, r in validation.items()})
        digest = "".join(rows.digest() for rows in task.sites)
        history = run_simulation(task, model, list(sites), settings, execution, scores, digest)

        def save(folder: Path, extras: Mapping[str, str]) -> None:
            manifest = {"architecture": build, "settings": asdict(settings)}
            with model_folder(folder, FORMAT, manifest, extras) as draft:
                save_file(model.state_dict(), draft / "model.safetensors")

        return Outcome(history, save)

    def _rows(self, rows: np.ndarray) -> Rows:
        return Rows((self._images[rows], self._classes[rows]))
