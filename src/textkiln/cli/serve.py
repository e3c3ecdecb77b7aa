from typing import Annotated

from cyclopts import Parameter

from textkiln.cli.common import Device, ModelFolder
from textkiln.errors import require


def serve(
    model: ModelFolder,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Annotated[str | None, Parameter(env_var="TEXTKILN_TOKEN")] = None,
    device: Device = "auto",
) -> None:
    """Answer POST /predict over HTTP.

    Parameters
    ----------
    host
        The address to listen on.
    port
        The port, or 0 for any free one.
    token
        A bearer token that requests must carry. Other users can see a flag, so prefer the variable.
    """
    from textkiln.classifier.folder import load_model
    from textkiln.serving.server import serve_model

    require(token != "", "The token is empty. Set one, or leave it out.")
    serve_model(load_model(model, device), host, port, token)
