"""Small, robust text classifiers from scarce, skewed or federated data.

Start at `TextClassifier`; `FGM`, `PKSampler`, `federated` and `annotate` also work alone.
"""

import os
from typing import TYPE_CHECKING

from textkiln._support.lazy import lazy_names
from textkiln.errors import TextkilnError as TextkilnError

if TYPE_CHECKING:
    from textkiln.annotation.annotator import annotate as annotate
    from textkiln.annotation.corpus import annotate_files as annotate_files
    from textkiln.estimator import TextClassifier as TextClassifier
    from textkiln.labelling.learner import ActiveLearner as ActiveLearner
    from textkiln.training.adversaries import AWP as AWP
    from textkiln.training.adversaries import FGM as FGM
    from textkiln.training.adversaries import PGD as PGD
    from textkiln.training.adversaries import FreeLB as FreeLB
    from textkiln.training.metric_losses import batch_hard_triplet_loss as batch_hard_triplet_loss
    from textkiln.training.metric_losses import (
        supervised_contrastive_loss as supervised_contrastive_loss,
    )
    from textkiln.training.retrieval import retrieval_scores as retrieval_scores
    from textkiln.training.sampler import PKSampler as PKSampler

__version__ = "0.3.0"

# These libraries report on their use unless told before their import, which torch or transformers
# may be the first to make.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that importing the package does not load torch.
_MODULES = {
    "AWP": "training.adversaries",
    "ActiveLearner": "labelling.learner",
    "FGM": "training.adversaries",
    "FreeLB": "training.adversaries",
    "PGD": "training.adversaries",
    "PKSampler": "training.sampler",
    "TextClassifier": "estimator",
    "TextkilnError": "errors",
    "annotate": "annotation.annotator",
    "annotate_files": "annotation.corpus",
    "batch_hard_triplet_loss": "training.metric_losses",
    "retrieval_scores": "training.retrieval",
    "supervised_contrastive_loss": "training.metric_losses",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
