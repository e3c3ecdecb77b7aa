"""A site's side. Start at `client`, which checks its `policy` and calls its `handlers`."""
