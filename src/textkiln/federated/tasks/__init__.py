"""What is federated: `text`, or `modules` for images and a user's own `nn.Module`."""
