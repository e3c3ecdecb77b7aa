import math

import pytest
import torch
from pytorch_metric_learning.losses import SupConLoss
from sklearn.metrics import average_precision_score

from textkiln import batch_hard_triplet_loss, retrieval_scores, supervised_contrastive_loss


def on_circle(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def test_triplet_loss_on_a_circle():
    # Anchor 0°: positive at √2, negative at 1. Anchor 90°: positive at √2, negative 30° away.
    expected = math.sqrt(2) + 0.2 - (1 + 2 * math.sin(math.radians(15))) / 2
    loss = batch_hard_triplet_loss(3 * on_circle(0.0, 90, 60), torch.tensor([0, 0, 1]))
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_contrastive_loss_equals_pytorch_metric_learning():
    points = torch.randn(12, 5, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 4, 4])
    torch.testing.assert_close(
        supervised_contrastive_loss(points, labels), SupConLoss(0.1)(points, labels)
    )


@pytest.mark.parametrize("loss", [batch_hard_triplet_loss, supervised_contrastive_loss])
@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [0, 0, 0], [0, 0, 1]])
def test_degenerate_batches_give_finite_gradients(loss, labels):
    points = torch.ones(len(labels), 3, requires_grad=True)
    loss(points, torch.tensor(labels)).backward()
    assert points.grad.isfinite().all()


def test_retrieval_on_a_circle():
    scores = retrieval_scores(on_circle(0.0, 10, 25, 45, 180), list("abbac"), ks=(1, 2, 3))
    # The matches rank 3rd, 2nd, 1st and 3rd; "c" has none to find.
    expected = {"recall@1": 0.25, "recall@2": 0.5, "recall@3": 1.0, "map": (2 / 3 + 1.5) / 4}
    assert scores == pytest.approx(expected)


def test_map_against_a_gallery_equals_scikit_learn():
    points = torch.nn.functional.normalize(
        torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
    )
    labels = torch.arange(40) % 3
    scores = retrieval_scores(
        points[:10], labels[:10], gallery=points[10:], gallery_labels=labels[10:]
    )
    each = [
        average_precision_score(labels[10:] == labels[i], points[10:] @ points[i])
        for i in range(10)
    ]
    assert scores["map"] == pytest.approx(sum(each) / 10)
