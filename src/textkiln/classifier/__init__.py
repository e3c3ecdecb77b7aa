"""The text classifier: encoder, head, spelling repair, recipes and the model folder."""
