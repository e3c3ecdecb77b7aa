import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm

from textkiln.federated import simulate
from textkiln.federated.messages import Update
from textkiln.federated.privacy import rows as private_summary
from textkiln.federated.privacy.noise import noise_multiplier, with_noise
from textkiln.federated.privacy.rows import RowPrivacy, clipped
from textkiln.federated.privacy.updates import private_mean
from textkiln.federated.settings import Rounds
from textkiln.federated.summary import Summary


@pytest.mark.parametrize(("epsilon", "rounds"), [(1, 1), (4, 1), (8, 30)])
def test_the_noise_meets_the_gaussian_mechanisms_exact_bound(epsilon, rounds):
    """Balle and Wang 2018, theorem 8."""
    sigma = noise_multiplier(epsilon, 1e-5, rounds) / math.sqrt(rounds)
    near, far = 0.5 / sigma - epsilon * sigma, -0.5 / sigma - epsilon * sigma
    assert norm.cdf(near) - math.exp(epsilon) * norm.cdf(far) == pytest.approx(1e-5, rel=1e-3)


def test_secret_sampling_needs_less_noise_but_not_less_than_its_share():
    everyone, sampled = (noise_multiplier(2, 1e-5, 50, chance) for chance in (1, 0.1))
    assert 0.1 * everyone < sampled < 0.2 * everyone


def test_noise_ignores_every_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(with_noise(np.zeros(100_000), 3.0))
    assert draws[0].std() == pytest.approx(3, rel=0.02)
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.02


@given(row=arrays(float, (1, 6), elements=st.floats(-50, 50)), sharers=st.sampled_from([1, 4]))
def test_one_row_moves_a_summary_by_no_more_than_the_noise_allows(row, sharers, monkeypatch):
    monkeypatch.setattr(private_summary, "with_noise", lambda values, spread: values / spread)
    privacy = RowPrivacy(4, 1e-5, norm=0.3)
    scaled = privacy.protect(Summary.of([(clipped(row, 0.3), ["a"])]).over(["a", "b"]), sharers)
    moved = math.sqrt(sum((a**2).sum() for a in (scaled.counts, scaled.sums, scaled.products)))
    allowed = math.sqrt(sharers) / noise_multiplier(4, 1e-5)
    assert moved <= allowed * (1 + 1e-5)
    assert np.linalg.norm(row) < 0.3 or moved == pytest.approx(allowed, rel=1e-5)


def test_a_private_summary_still_teaches():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=3000)
    privacy = RowPrivacy(2, 1e-5, norm=1)
    features = clipped(np.eye(3, 20)[classes] + rng.normal(0, 0.2, (3000, 20)))
    summary = Summary.of([(features, list(map(str, classes)))])
    head = privacy.solve(privacy.protect(summary), 1, anchors=np.zeros((3, 20)))
    assert ((features @ head["weights"] + head["bias"]).argmax(axis=1) == classes).mean() > 0.97


def test_updates_are_clipped_and_noised_and_buffers_stay():
    start = {"w": np.zeros(40_000, np.float32), "buffer": np.ones(1, np.float32)}
    settings = Rounds(rounds=2, epsilon=100, clip=2)
    sent = {"w": np.full(40_000, 7, np.float32), "buffer": np.zeros(1, np.float32)}
    result = private_mean([Update("a", sent, 9, 1, 0.0)], start, ["w"], settings, sites=4)
    assert result["w"].mean() == pytest.approx(2 / 200 / 4, abs=2e-3)
    assert result["w"].std() == pytest.approx(2 * noise_multiplier(100, 1e-5, 2) / 4, rel=0.03)
    assert result["buffer"] == 1


def test_a_private_simulation_learns():
    torch.manual_seed(0)
    inputs = torch.randn(2000, 2)
    targets = (inputs[:, 0] > 0).long()
    sites = list(zip(inputs.split(10), targets.split(10), strict=True))
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    settings = {"rounds": 10, "fraction": 0.5, "epsilon": 8, "lr": 2, "test": (inputs, targets)}
    one = simulate(model, sites, workers=1, **settings).history
    assert one[-1]["accuracy"] > 0.9
    assert one[-1]["loss"] is None
    with pytest.raises(ValueError, match="hides single updates"):
        simulate(model, sites, strategy="median", epsilon=8)
