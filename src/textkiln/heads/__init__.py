"""Embeddings and n-grams to probabilities, without torch. Start at `head.Head`; `fit` makes one."""
