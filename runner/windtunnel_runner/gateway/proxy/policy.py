"""Which hosts and addresses a sandbox may reach, and by which proxy. Nothing here touches the network."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from urllib.parse import urlsplit

from windtunnel_core.suite.environment import AllowedHosts, Network

Address = IPv4Address | IPv6Address

_CARRY_IPV4 = [ipaddress.ip_network(prefix) for prefix in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]
# Azure's host agent has a public address, and older Pythons take most of 192.0.0.0/24 for public.
_INTERNAL = [ipaddress.ip_network(block) for block in ("168.63.129.16/32", "192.0.0.0/24", "fec0::/10")]


@dataclass(frozen=True)
class Destination:
    """A host and port that a sandbox asks the proxy for."""

    host: str
    """In lower case, with no brackets or final dot."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def label(self) -> str:
        """The destination as a suite would list it under `allow`."""
        return self.host if self.port in (80, 443) else str(self)


def allows_name(network: Network, destination: Destination) -> bool:
    """Whether the host may even be looked up, since a lookup alone can carry data out."""
    if not isinstance(network, AllowedHosts):
        return network == "open"
    return any(
        host in ("*", destination.host) or (host.startswith("*.") and destination.host.endswith(host[1:]))
        for host in _hosts_for_port(network, destination.port)
    )


def allows_address(network: Network, destination: Destination, address: Address) -> bool:
    """Whether the proxy may connect. A private address must be listed, by itself or by its exact name."""
    if not allows_name(network, destination):
        return False
    listed = _hosts_for_port(network, destination.port) if isinstance(network, AllowedHosts) else []
    return is_public(address) or destination.host in listed or str(address) in listed


def is_public(address: Address) -> bool:
    """Whether an address is on the public internet, also when IPv6 carries an IPv4 address."""
    if isinstance(address, IPv6Address):
        if any(address in prefix for prefix in _CARRY_IPV4):
            return is_public(IPv4Address(int(address) & 0xFFFFFFFF))
        if address.sixtofour:
            return is_public(address.sixtofour)
    special = address.is_multicast or address.is_reserved or any(address in block for block in _INTERNAL)
    return address.is_global and not special


def _hosts_for_port(network: AllowedHosts, port: int) -> list[str]:
    hosts = []
    for entry in network.allow:
        host, colon, listed_port = entry.rpartition(":")
        if not colon or not listed_port.isdigit() or (":" in host and not host.endswith("]")):
            host, listed_port = entry, str(port)
        if listed_port == str(port):
            hosts.append(host.strip("[]").rstrip("."))
    return hosts


def outbound_proxy(url: str, environ: Mapping[str, str]) -> str | None:
    """The proxy, if any, through which the worker itself must reach a URL."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.upper()) or ""

    parts = urlsplit(url)
    proxy, host = variable(f"{parts.scheme}_proxy").strip(), parts.hostname or ""
    exempt = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().replace(",", " ").split()]
    if not proxy or any(_covers(entry, host, parts.port) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int | None) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = entry.removesuffix(f":{port}").lstrip("*.")
        return entry == "*" or host == domain or host.endswith(f".{domain}")
