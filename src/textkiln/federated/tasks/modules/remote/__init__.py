"""An image model, or a user's `--task`, across machines: its `plan`, `coordinate` and `site`."""
