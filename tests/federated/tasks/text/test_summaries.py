from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from textkiln.federated.settings import Privacy
from textkiln.federated.summary import LARGEST_PRODUCT
from textkiln.federated.tasks.text import summaries
from textkiln.federated.tasks.text.plan import TextPlan
from textkiln.federated.tasks.text.rows import rows_to_share


def test_a_summary_does_not_depend_on_the_threads():
    embeddings = np.random.default_rng(0).normal(size=(953, 384)).astype(np.float32)
    features, products = summaries.Features.of(1, 384, 1.7, 1), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            products.append(features.summarize([""] * 953, embeddings, ["a"] * 953).products)
    np.testing.assert_array_equal(*products)


def test_a_private_summary_has_noise_on_every_label_of_the_run():
    plan = TextPlan(Privacy(epsilon=4), labels=["a", "absent"])
    one, other = (plan.summarize([""] * 4, np.eye(4), ["a"] * 4) for _ in range(2))
    assert one.labels == plan.labels
    for part in ("counts", "sums", "products"):
        assert (getattr(one, part) != getattr(other, part)).all()


@given(st.lists(st.text(min_size=1), min_size=1, max_size=5))
def test_no_rows_features_are_longer_than_the_coordinator_allows(texts):
    rows = summaries.Features.of(3, 8, 1.7, 16)(texts, np.eye(len(texts), 8, dtype=np.float32))
    assert 1.4 < (rows**2).sum(axis=1).min() <= (rows**2).sum(axis=1).max() < LARGEST_PRODUCT


@given(st.lists(st.sets(st.sampled_from("abcde")).map(sorted), max_size=20))
def test_no_small_class_is_left_among_rows_with_several_labels(labels):
    labels = [*labels, []]
    kept = Counter(x for row in rows_to_share(labels, 3) for x in labels[row])
    assert min(kept.values(), default=3) >= 3
