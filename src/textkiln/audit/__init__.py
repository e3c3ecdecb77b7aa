"""Score any function from texts to probabilities under perturbation."""

from textkiln.audit.robustness import audit

__all__ = ["audit"]
