"""A model behind HTTP. Start at `server.make_app`; `batcher` joins concurrent requests."""
