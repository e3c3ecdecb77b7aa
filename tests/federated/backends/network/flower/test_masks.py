from pathlib import Path

import numpy as np
import pytest
from support.network import Federation, changed, die, impatient, isolated

from textkiln.errors import InputError
from textkiln.federated.stages.summary import SummaryStage


@isolated
def test_seeds_that_flower_folds_together_give_different_masks(tmp_path):
    from textkiln.federated.backends.network.flower.masks import expand

    one, other, shapes = bytes(32), b"abcd" * 2 + bytes(24), [(1,), (100_000,)]
    flowers = flowers_function()
    np.testing.assert_array_equal(*(flowers(seed, 2**40, shapes)[1] for seed in (one, other)))
    first, again, second = (expand(seed, 2**40, shapes)[1] for seed in (one, one, other))
    np.testing.assert_array_equal(first, again)
    assert (first != second).all()
    # Each of the 40 bits is set half the time, and no other ever.
    shares = (first[:, None] >> np.arange(64) & 1).mean(axis=0)
    np.testing.assert_allclose(shares, [0.5] * 40 + [0] * 24, atol=0.01)
    # Sites and coordinators must agree on these; see `records.PROTOCOL`.
    assert first[:2].tolist() == [371893975873, 578311312364]
    with pytest.raises(InputError, match="uniform"):
        expand(one, 1000, shapes)


def flowers_function():
    import textkiln.federated.backends.network.flower  # noqa: F401, I001
    from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

    return pseudo_rand_gen


@pytest.mark.slow
@isolated
def test_a_sum_survives_a_dropout_without_flowers_own_masks(tmp_path, encoder):
    def called(*_):
        open("called", "w").close()

    # Its code is changed, so this holds under whatever name any module has imported it.
    flowers_function().__code__ = called.__code__

    federation, flags = Federation(encoder), ("--validation", 0, "--test", "oslo.csv")
    federation.join("oslo", prepare=changed(SummaryStage, die))
    sites = [federation.join(site) for site in ("lisbon", "toronto")]
    secure = federation.coordinate(*flags, "--secure-aggregation", prepare=impatient).result()
    for site in sites:
        federation.join(site.ends().name)
    plain = federation.coordinate(*flags, "--wait", 4).result()
    assert secure["history"][0]["sites"] == plain["history"][0]["sites"] == ["lisbon", "toronto"]
    assert secure["macro_f1"] == plain["macro_f1"]
    assert not Path("called").exists()
