"""A model behind HTTP. Start at `server.make_app`."""

from textkiln.errors import import_extra

for _module in ("fastapi", "uvicorn", "prometheus_client"):
    import_extra(_module, "serve")
