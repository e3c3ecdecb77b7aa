"""Score any function from texts to probabilities under perturbation. Start at `robustness`."""

from textkiln.audit.robustness import audit

__all__ = ["audit"]
