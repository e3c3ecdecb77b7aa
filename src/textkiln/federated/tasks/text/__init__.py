"""The text classifier as a federated task. Start at `learner`, or at `site` for the other end."""
