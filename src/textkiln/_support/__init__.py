"""Plumbing that knows nothing of texts or models: a small job a file."""
