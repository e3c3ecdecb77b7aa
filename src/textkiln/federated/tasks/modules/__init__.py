"""Any `nn.Module` on any rows, as a federated task. Start at `task`."""
