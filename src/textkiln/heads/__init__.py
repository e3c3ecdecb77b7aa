"""Texts and embeddings to probabilities, without torch. Start at `head.Head`; `fit` makes one."""
