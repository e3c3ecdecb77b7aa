import numpy as np
from threadpoolctl import threadpool_limits

from textkiln.text_federation import summaries


def test_a_summary_does_not_depend_on_the_threads():
    embeddings = np.random.default_rng(0).normal(size=(953, 384)).astype(np.float32)
    waves, products = summaries.waves_at(384, 1.7), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            products.append(summaries.summarize(waves, embeddings, ["a"] * 953).products)
    np.testing.assert_array_equal(*products)
