"""From a table's rows to a model folder, with checkpoints, alone or under `torchrun`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from textkiln._support.devices import torchrun_group
from textkiln._support.folders import check_destination
from textkiln.fitting.fit import fit_model
from textkiln.fitting.lineage import Inherited
from textkiln.fitting.material import Material
from textkiln.model.folder import save_model
from textkiln.model.model import Model
from textkiln.model.recipe import Recipe
from textkiln.perturb.resources import Resources
from textkiln.training.checkpoint import Checkpoint


def train_to_folder(
    material: Material,
    columns: Mapping[str, Any],
    out: Path,
    recipe: Recipe,
    device: str,
    checkpoint: Checkpoint,
    resources: Resources,
    inherited: Inherited | None = None,
) -> Model | None:
    """``textkiln train``. Only the first rank writes the model and returns it."""
    check_destination(out)
    with torchrun_group(device) as rank:
        if rank == 0 and not checkpoint.resume:
            checkpoint.remove()  # A later stage of an earlier run would block this one's resuming.
        model = fit_model(material, recipe, device, checkpoint, resources, inherited)
    if rank:
        return None
    save_model(model.with_columns(columns), out)
    checkpoint.remove()
    return model
