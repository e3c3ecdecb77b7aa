"""`simulate`, `merge` and `coordinate` are one run on three back ends."""

import numpy as np
from support.network import AS_REAL_SITES, PLAIN, Command, Federation, isolated, probabilities
from support.tiny import TICKETS, tickets
from support.toy_stage import WordCount

from textkiln.federated.tasks.text.stages import STAGES


@isolated
def test_all_three_give_one_model_and_run_a_new_stage(tmp_path, encoder):
    STAGES.insert(0, WordCount())  # in this test's own process
    federation, test = Federation(encoder), ("--test", TICKETS / "test.csv")
    federation.simulate(*test, *AS_REAL_SITES)
    for site in federation.sites:
        Command(site, "summarize", f"{site}.csv", "--model", encoder, "--out", site).ends()
    Command("merger", "merge", *federation.sites, "--out", "merged").ends()
    federation.run(*test, PLAIN)

    for folder in ("merged", "model", "oslo-model"):
        np.testing.assert_allclose(probabilities(folder), probabilities("simulated"), atol=1e-6)
    words = f"3 sites have {len(' '.join(tickets()[0]).split())} words."
    for name in ("simulator", "merger", "coordinator"):
        assert words in (tmp_path / f"{name}.err").read_text()

    federation.run(*test)  # with secure sums, which are rounded
    assert words in (tmp_path / "coordinator.err").read_text()
    np.testing.assert_allclose(probabilities("model"), probabilities("simulated"), atol=1e-2)
