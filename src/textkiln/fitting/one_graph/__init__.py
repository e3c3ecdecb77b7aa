"""A whole model as one ONNX graph, from token ids to probabilities. Start at `export`."""
