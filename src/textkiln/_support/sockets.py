"""The listening socket that the prediction server, the labelling page and the coordinator share."""

import socket

from textkiln.errors import InputError


def listen_on(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    # Accepted connections inherit this; without it each reply waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def listen_on_flag(host: str, port: int) -> socket.socket:
    """For a port that the user chooses."""
    try:
        return listen_on(host, port)
    except (OSError, OverflowError) as error:
        advice = "Try another `port=`."
        raise InputError(f"Cannot listen on {host}:{port} ({error}). {advice}") from error
