"""A stage that textkiln does not have: the words of all the sites' texts, counted."""

import numpy as np

from textkiln._support.progress import log
from textkiln.federated.stage import Stage


class WordCount(Stage):
    name = "words"

    def wanted(self, plan):
        return not plan.privacy.epsilon

    def answer(self, site, request):
        return {"words": np.array([sum(len(text.split()) for text in site.table.data.texts)])}

    def run(self, run):
        total = run.total(self, like={"words": np.array([0])})
        log.info("%d sites have %d words.", len(total.sites), total.arrays["words"].item())
