"""A table of texts as a federated experiment."""

from dataclasses import replace
from functools import partial

import numpy as np

from textkiln._support.devices import choose_device
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.encoders.defaults import default_encoder
from textkiln.errors import require
from textkiln.federated.backends.local import SiteMaker
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.settings import IMAGE_MODELS, Privacy, require_site_limit
from textkiln.federated.simulation.experiment import Experiment
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.learner import TextLearner
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Table
from textkiln.federated.tasks.text.site import TextSite
from textkiln.model.tabular import warn_of_unknown_labels


class TextExperiment(Experiment):
    """Its runs share the frozen encoder's vectors, which a comparison needs again and again."""

    draft: TextPlan

    def __init__(
        self,
        data: Labelled,
        test: Labelled | None,
        draft: TextPlan,
        device: str,
        min_class_rows: int = 1,
    ) -> None:
        require(draft.model not in IMAGE_MODELS, f"{draft.model} is for IDX images, not a table.")
        require_site_limit(len(set(data.sites)), "Is `site_column=` the right column?")
        self._names = draft.label_task.to_learn(data.labels).labels
        warn_of_unknown_labels(test.labels if test else (), self._names)
        self.labels, self.site_names, self.texts, self.test = (
            data.labels,
            data.sites,
            data.texts,
            test,
        )
        self._data, self._language = data, main_language(data.texts)
        model = draft.model or default_encoder(self._language)
        self.draft = replace(draft, model=model, columns=data.columns)
        self._encoders = Encoders(device, data.texts, quiet=True)
        self._site = partial(
            TextSite,
            policy=Policy(min_class_rows=min_class_rows),
            device=choose_device(device),
            threads=1,
            encoders=self._encoders,
            own_model=model,
        )

    def under(self, privacy: Privacy) -> TextPlan:
        """A private run takes the table's labels as public, and not its language."""
        if privacy.epsilon:
            return replace(self.draft, privacy=privacy, labels=sorted(self._names))
        return replace(self.draft, privacy=privacy, language=self._language)

    def learner(self, held: SiteRows) -> TextLearner:
        rows = {name: self._data.take(own) for name, own in held.items()}
        return TextLearner(self._encoders, self.test, rows, checks_labels=False)

    def site(self, name: str, rows: np.ndarray) -> SiteMaker:
        texts, labels = self._data.take(rows)
        own = replace(self._data, texts=texts, labels=labels, numbers=[], sites=[])
        return partial(self._site, table=Table(own, f"Site {name}", self._language))
