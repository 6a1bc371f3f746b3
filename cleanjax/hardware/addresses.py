"""The addresses at which other hosts reach this one. Its own name may not tell: Debian maps that to 127.0.1.1."""

import ipaddress
import re
import socket
from contextlib import suppress
from pathlib import Path

import psutil

ROUTES = Path("/proc/net/route")


def split(endpoint: str) -> tuple[str, int] | None:
    """The host and port of HOST:PORT or [IPV6]:PORT; None if it is neither."""
    parts = re.fullmatch(r"\[?(.+?)\]?:(\d+)", endpoint, re.ASCII)
    return (parts[1], int(parts[2])) if parts and 0 < int(parts[2]) < 2**16 else None


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def resolve(host: str) -> str | None:
    """One of its addresses, by preference not loopback, then IPv4."""
    try:
        found = [ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        return None
    return str(min(found, key=lambda each: (each.is_link_local, each.is_loopback, each.version)))


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def is_wildcard(address: str) -> bool:
    return ipaddress.ip_address(address).is_unspecified


def hides_behind_loopback(host: str) -> bool:
    """Whether `host` is a name for this machine that means loopback here, and something else to others."""
    address = resolve(host)
    meant = host in (address, "localhost", "localhost.localdomain", "ip6-localhost") or host.endswith(".localhost")
    return address is not None and is_loopback(address) and not meant


def facing(peer: str) -> str | None:
    """This host's address on the route to `peer`."""
    if address := resolve(peer):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        # Connecting a datagram socket only looks up the route; it sends nothing.
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))
            return probe.getsockname()[0]
    return None


def outward() -> list[str]:
    """The IPv4 address of the default route's interface. With no such route, those of all interfaces but loopback."""
    by_interface = {
        interface: [each.address for each in found if each.family == socket.AF_INET and not is_loopback(each.address)]
        for interface, found in psutil.net_if_addrs().items()
    }
    routes = ROUTES.read_text() if ROUTES.exists() else ""
    for interface in re.findall(r"^(\S+)\t0{8}\t", routes, re.MULTILINE):
        if by_interface.get(interface):
            return by_interface[interface][:1]
    return [address for found in by_interface.values() for address in found]
