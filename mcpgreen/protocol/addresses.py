"""Tells from a host's name, without looking it up, whether it is this machine."""

from __future__ import annotations

import socket
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine."""
    address = _parse_address(host)
    return host == "localhost" if address is None else address.is_loopback


def is_local(host: str) -> bool:
    """Whether a host may be this machine, or link-local, as a cloud's metadata service is."""
    try:
        # Resolvers also take 127.1, 0x7f.0.0.1, 0177.0.0.1 and 2130706433.
        address = _parse_address(host) or IPv4Address(socket.inet_aton(host.rstrip(".")))
    except (OSError, ValueError):
        return f".{host.rstrip('.')}".endswith(".localhost")
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _parse_address(host: str) -> IPv4Address | IPv6Address | None:
    """Return the IP address that `host` spells, unwrapping IPv4 in IPv6. A name gives None."""
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
