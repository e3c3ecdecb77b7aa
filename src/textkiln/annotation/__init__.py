"""Corpus annotation: engines, shards, the runner and the output formats."""
