"""Differential privacy. Start at `noise`; `rows` protects summaries and `updates` the rounds."""
