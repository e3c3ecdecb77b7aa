import numpy as np
from threadpoolctl import threadpool_limits

from textkiln.federated.settings import Privacy
from textkiln.text_federation import summaries
from textkiln.text_federation.plan import TextPlan


def test_a_summary_does_not_depend_on_the_threads():
    embeddings = np.random.default_rng(0).normal(size=(953, 384)).astype(np.float32)
    waves, products = summaries.waves_at(384, 1.7), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            products.append(summaries.summarize(waves, embeddings, ["a"] * 953).products)
    np.testing.assert_array_equal(*products)


def test_a_private_summary_has_noise_on_every_label_of_the_run():
    plan = TextPlan(Privacy(epsilon=4), labels=["a", "absent"])
    one, other = (plan.summarize(np.eye(4, dtype=np.float32), ["a"] * 4) for _ in range(2))
    assert one.labels == plan.labels
    for part in ("counts", "sums", "products"):
        assert (getattr(one, part) != getattr(other, part)).all()
