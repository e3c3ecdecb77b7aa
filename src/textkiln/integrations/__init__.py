"""The sampler and the adversary in other frameworks. Start at `lightning` or `trainer`."""
