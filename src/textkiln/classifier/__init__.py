"""The text classifier. Start at `model` for what predicts, and at `fit` for how it is made."""
