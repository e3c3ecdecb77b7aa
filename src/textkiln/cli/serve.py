import ipaddress
from typing import Annotated

from cyclopts import Parameter

from textkiln._support.sockets import listen_on_flag
from textkiln.cli.common import Device, ModelFolder
from textkiln.errors import require


def serve(
    model: ModelFolder,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Annotated[str | None, Parameter(env_var="TEXTKILN_TOKEN")] = None,
    no_token: bool = False,
    device: Device = "auto",
) -> None:
    """Answer POST /predict over HTTP.

    When the model's folder is replaced, the new model takes over without a restart.

    Parameters
    ----------
    host
        The address to listen on. One that other machines can reach needs a token, or --no-token.
    port
        The port, or 0 for any free one.
    token
        A bearer token that requests must carry. Other users can see a flag, so prefer the variable.
    no_token
        Answer anyone who can reach --host, as behind a proxy that checks who asks.
    """
    require(token is None or token.strip(), "The token is empty. Set one, or leave it out.")
    require(not (token and no_token), "There is a token, and also --no-token. Leave one out.")
    with listen_on_flag(host, port) as listener:
        # The bound address says what a name, or an empty host, stands for.
        address = ipaddress.ip_address(listener.getsockname()[0])
        require(
            token or no_token or address.is_loopback,
            f"On {address}, anyone who can reach this machine could use the model. "
            "Set the variable TEXTKILN_TOKEN to a secret, or pass --no-token to allow that.",
        )

        from textkiln.serving.deployment import Deployment
        from textkiln.serving.server import run_server

        run_server(Deployment(model, device), listener, host, token)
