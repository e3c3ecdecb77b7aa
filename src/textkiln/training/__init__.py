"""Sampler, adversaries, metric losses, the step and the loop. Knows nothing of text."""
