"""All that a saved model needs to answer. Start at `model`; `folder` stores it."""
