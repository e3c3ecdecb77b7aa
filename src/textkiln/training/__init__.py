"""Sampler, adversaries, metric losses and the loop, for any model. Start at `step`."""
