"""A folder of IDX images as a federated experiment."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from textkiln.errors import require
from textkiln.federated.backends.local import SiteMaker
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.settings import IMAGE_MODELS
from textkiln.federated.simulation.experiment import Experiment
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.tasks.modules.images import idx_files, read_idx
from textkiln.federated.tasks.modules.learner import ModuleLearner
from textkiln.federated.tasks.modules.plan import ModulePlan, describe_images
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.site import ModuleSite


class ImageExperiment(Experiment):
    def __init__(self, folder: Path, test: Path | None, name: str, device: torch.device) -> None:
        require(name in IMAGE_MODELS, f"For images the model is 2nn or cnn, not {name!r}.")
        self._rows, self._device = Rows(everything := read_idx(folder)), device
        self.labels = [str(label) for label in everything[1].tolist()]
        self.draft = ModulePlan(task=name, images=describe_images(everything), digest=name)
        require(test is None or test.is_dir(), "For images, `test=` is a folder of IDX files.")
        if test or any(idx_files(folder, "test")):
            self.test = read_idx(test or folder, "test")
            same_size = self.test[0].shape[1:] == everything[0].shape[1:]
            require(same_size, "The test images are not of the training images' size.")

    def learner(self, held: SiteRows) -> ModuleLearner:
        rows = {name: self._rows.part(own) for name, own in held.items()}
        return ModuleLearner(None, self._device, self.test, rows)

    def site(self, name: str, rows: np.ndarray) -> SiteMaker:
        own = self._rows.part(rows)
        return partial(ModuleSite, policy=Policy(), device=self._device, threads=1, source=own)
