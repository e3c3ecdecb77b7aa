"""All that a saved model needs to answer. Start at `model.Model`; `folder` stores it."""
