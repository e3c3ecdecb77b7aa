"""A table of texts as a federated experiment."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from textkiln._support.devices import choose_device
from textkiln._support.progress import log
from textkiln.data.language import main_language
from textkiln.data.tables.labelled import Labelled
from textkiln.data.tables.names import listed
from textkiln.encoders.defaults import default_encoder
from textkiln.encoders.pairs import ways_to_read
from textkiln.errors import require
from textkiln.federated.backends.local import SiteMaker
from textkiln.federated.privacy.policy import Policy
from textkiln.federated.settings import IMAGE_MODELS, require_site_limit
from textkiln.federated.simulation.experiment import Experiment
from textkiln.federated.simulation.partitions import SiteRows
from textkiln.federated.tasks.text.encoders import Encoders
from textkiln.federated.tasks.text.learner import TextLearner
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import Table
from textkiln.federated.tasks.text.site import TextSite
from textkiln.model.tabular import warn_of_unknown_labels


def text_experiment(
    data: Labelled,
    test: Labelled | None,
    draft: TextPlan,
    device: str,
    policy: Policy,
    classes: Mapping[str, str],
) -> Experiment:
    require(draft.model not in IMAGE_MODELS, f"{draft.model} is for IDX images, not a table.")
    require_site_limit(len(set(data.sites)), "Is `site_column=` the right column?")
    names, language = draft.label_task.to_learn(data.labels).labels, main_language(data.texts)
    warn_of_unknown_labels(test.labels if test else (), [*names, *classes, *listed(draft.other)])
    draft = replace(draft, columns=data.columns)
    # A private run takes the table's labels as public, and not its language.
    private = draft.privacy.epsilon
    draft = replace(draft, labels=names) if private else replace(draft, language=language)
    encoders, place = Encoders(device, data.texts, quiet=True), choose_device(device)

    def learner(held: SiteRows) -> TextLearner:
        rows = {name: data.take(own) for name, own in held.items()}
        return TextLearner(encoders, test, rows, checks_labels=False, classes=classes)

    def site(name: str, rows: np.ndarray) -> SiteMaker:
        texts, labels = data.take(rows)
        own = replace(data, texts=texts, labels=labels, numbers=[], further={})
        table = Table(own, f"Site {name}", language)
        return lambda plan: TextSite(plan, table, encoders, plan.model, device=place, policy=policy)

    def complete(plan: TextPlan, released: bool) -> TextPlan:
        if released:  # Its checkpoint is of one encoder, under a head of version 1.
            return replace(plan, model=plan.model or default_encoder(language), summary_version=1)
        plan = plan.among(language == "en", ways_to_read(data.texts))
        if plan.choice is not None and not plan.model:
            log.info("The encoder is %s.", plan.encoder.title)
        return plan

    rest = (bool(test), data.labels, data.sites, data.texts, complete)
    return Experiment(draft, learner, site, *rest)
