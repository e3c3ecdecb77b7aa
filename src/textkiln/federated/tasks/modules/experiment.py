"""A folder of IDX images as a federated experiment."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from textkiln.errors import require
from textkiln.federated.backends.local import SiteMaker
from textkiln.federated.settings import IMAGE_MODELS
from textkiln.federated.simulation.experiment import Experiment
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.tasks.modules.images import idx_files, read_idx
from textkiln.federated.tasks.modules.learner import ModuleLearner
from textkiln.federated.tasks.modules.plan import ModulePlan, describe_images
from textkiln.federated.tasks.modules.rows import Rows
from textkiln.federated.tasks.modules.site import ModuleSite


def image_experiment(
    folder: Path, test_folder: Path | None, draft: ModulePlan, device: torch.device
) -> Experiment:
    name, test = draft.task, None
    require(name in IMAGE_MODELS, f"For images the model is 2nn or cnn, not {name!r}.")
    rows = Rows(everything := read_idx(folder))
    require(
        not test_folder or test_folder.is_dir(), "For images, `test=` is a folder of IDX files."
    )
    if test_folder or any(idx_files(folder, "test")):
        test = read_idx(test_folder or folder, "test")
        same_size = test[0].shape[1:] == everything[0].shape[1:]
        require(same_size, "The test images are not of the training images' size.")

    def learner(held: SiteRows) -> ModuleLearner:
        return ModuleLearner(None, device, test, {n: rows.part(own) for n, own in held.items()})

    def site(name: str, own: np.ndarray) -> SiteMaker:
        return partial(ModuleSite, source=rows.part(own), device=device)

    draft = replace(draft, images=describe_images(everything), digest=name)
    return Experiment(draft, learner, site, bool(test), list(map(str, everything[1].tolist())))
