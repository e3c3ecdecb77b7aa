"""A federation's folder: the coordinator's certificate, who is let in, and their invitations."""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from textkiln._support.atomic import atomic_path, require_writable
from textkiln._support.storage import Format, write_json
from textkiln.errors import InputError, first_line, import_extra, require

import_extra("cryptography", "flower")
from textkiln.federated.backends.network import keys  # noqa: E402

FEDERATION = Format("textkiln federation", 1)
INVITATION = Format("textkiln invitation", 1)
DEFAULT_PORT = 9092
MAX_MEMBERS = 1000  # A secure sum's integers have room for no more.
_MEMBERS = "members.json"
_ADDRESS = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9](?:[a-z0-9._-]*[a-z0-9])?))(?::(\d{1,5}))?")


def split_address(address: str, port: int = DEFAULT_PORT) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address.strip().lower())
    if not found or not 0 < int(found[3] or port) < 65536:
        raise InputError(f"{address!r} is not an address. Use HOST, HOST:PORT or [IPV6]:PORT.")
    return found[1] or found[2], int(found[3] or port)


def require_member_limit(sites: int) -> None:
    limit = f"the limit across machines is {MAX_MEMBERS:,}"
    require(sites <= MAX_MEMBERS, f"That makes {sites:,} sites, and {limit}. Use fewer.")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Invitation:
    site: str
    address: str
    authority: str  # the only certificate that the site trusts
    key: str = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        require(path.is_file(), f"There is no invitation file {path}. Ask the coordinator for one.")
        stored = INVITATION.read_json(path)
        try:
            address = join_address(*split_address(stored["address"]))
            invitation = cls(stored["site"], address, stored["authority"], stored["key"])
            keys.load_private(invitation.key)
            keys.trusting(invitation.authority)
        except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}).") from error
        return invitation


class Federation:
    def __init__(self, folder: Path) -> None:
        require(
            (folder / _MEMBERS).is_file(),
            f"{folder} is not a federation's folder. Make one with textkiln federate init.",
        )
        self.folder = folder
        self.certificate, self.key = folder / "coordinator.crt", folder / "coordinator.key"
        self.address: str = self._read()["address"]

    @classmethod
    def create(cls, folder: Path, address: str, sites: Sequence[str]) -> Self:
        host, port = split_address(address)
        require(
            host not in ("0.0.0.0", "::"),
            f"Sites cannot connect to {host}. Give the name or address that they reach you by.",
        )
        require_writable(folder)
        require(
            not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
            f"{folder} exists already, and new keys would lock its sites out. Choose another "
            "folder, or add a site with textkiln federate invite.",
        )
        try:
            authority, certificate, key = keys.certify(ipaddress.ip_address(host))
        except ValueError:
            authority, certificate, key = keys.certify(host)
        members = {"address": join_address(host, port), "authority": authority, "sites": {}}
        with atomic_path(folder) as draft:
            draft.mkdir(0o700)
            write_json(draft / _MEMBERS, FEDERATION.stamp(members | {"revoked": []}))
            federation = cls(draft)
            federation.certificate.write_text(certificate)
            federation.key.touch(0o600)
            federation.key.write_text(key)
            federation.invite(sites)
        return cls(folder)

    def members(self) -> tuple[dict[str, str], list[str]]:
        """Each site's public key, and the revoked keys."""
        stored = self._read()
        return dict(sorted(stored["sites"].items())), stored["revoked"]

    def invitation(self, site: str) -> Path:
        return self.folder / f"{site}.invitation"

    def invite(self, sites: Sequence[str]) -> None:
        require(sites, "Name the sites to invite.")
        with self._changing() as stored:
            taken = {name.casefold() for name in stored["sites"]}
            require_member_limit(len(taken) + len(sites))
            for site in sites:
                require(
                    re.fullmatch(r"\w[\w.-]{0,59}", site),
                    f"{site!r} cannot be a site's name. Use letters, digits, '.', '-' and '_', "
                    "with spaces between the sites.",
                )
                require(
                    site.casefold() not in taken,
                    f"{site} is invited already. To replace its key, revoke it first.",
                )
                taken.add(site.casefold())
            for site in sites:
                private, stored["sites"][site] = keys.new_pair()
                invitation = Invitation(site, stored["address"], stored["authority"], private)
                write_json(self.invitation(site), INVITATION.stamp(asdict(invitation)), mode=0o600)

    def revoke(self, site: str) -> None:
        with self._changing() as stored:
            known = ", ".join(stored["sites"]) or "none"
            require(site in stored["sites"], f"There is no site {site!r}. The sites: {known}.")
            stored["revoked"].append(stored["sites"].pop(site))
        self.invitation(site).unlink(missing_ok=True)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        with FileLock(self.folder / ".lock"):
            stored = self._read()
            yield stored
            write_json(self.folder / _MEMBERS, stored)

    def _read(self) -> dict[str, Any]:
        stored = FEDERATION.read_json(self.folder / _MEMBERS)
        kinds = {"address": str, "authority": str, "sites": dict, "revoked": list}
        whole = all(isinstance(stored.get(name), kind) for name, kind in kinds.items())
        require(whole, f"{self.folder / _MEMBERS} is damaged. Make a new federation.")
        return stored
