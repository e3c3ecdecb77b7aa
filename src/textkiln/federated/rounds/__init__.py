"""Training weights in rounds. Start at `engine` for the server, or `trainer` for a site."""
