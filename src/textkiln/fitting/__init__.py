"""All that makes a model. Start at `fit`."""
