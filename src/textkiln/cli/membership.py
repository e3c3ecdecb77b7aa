"""The commands that say who belongs to a federation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textkiln.cli.output import print_next


def init(folder: Path, /, *sites: str, address: str) -> None:
    """Make a federation's keys, and an invitation for each site.

    Parameters
    ----------
    folder
        A new folder for them, which stays with the coordinator.
    sites
        The sites' names.
    address
        Where sites reach the coordinator: HOST or HOST:PORT. The port is 9092 by default.
    """
    from textkiln.federated.backends.network.credentials import Federation

    _print_invitations(Federation.create(folder, address, sites), sites)


def invite(folder: Path, /, *sites: str) -> None:
    """Add sites to a federation. They take part from its next run.

    Parameters
    ----------
    folder
        The folder that init made.
    sites
        The new sites' names.
    """
    from textkiln.federated.backends.network.credentials import Federation

    federation = Federation(folder)
    federation.invite(sites)
    _print_invitations(federation, sites)


def revoke(folder: Path, site: str, /) -> None:
    """Shut a site out of a federation, even in the middle of a run.

    Parameters
    ----------
    folder
        The folder that init made.
    site
        The site's name.
    """
    from textkiln.federated.backends.network.credentials import Federation

    Federation(folder).revoke(site)
    print(f"{site}'s invitation no longer works.")


def _print_invitations(federation: Any, sites: Sequence[str]) -> None:
    print(
        f"Give each site its own file, as privately as a password. They use {federation.address}."
    )
    for site in sites:
        print(f"  {federation.invitation(site)}")
    words = ("federate", "coordinate", federation.folder, "--out", "model")
    print_next("have each site run textkiln federate join, and run this here", *words)
