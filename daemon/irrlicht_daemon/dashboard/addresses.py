"""The names and addresses under which this machine can be reached."""

import ipaddress
import re
import socket

import psutil

LOOPBACK = "127.0.0.1"
WILDCARD_ADDRESS = "0.0.0.0"


def get_host_label() -> str:
    """Return the host name as one DNS label, short enough to take a prefix."""
    return re.sub(r"[^a-z0-9-]", "-", socket.gethostname().partition(".")[0].lower())[:48]


def get_advertised_name() -> str:
    """Return the mDNS name of the dashboard.

    It differs from the machine's own `.local` name, which would otherwise be withdrawn on exit.
    """
    return f"irrlicht-{get_host_label()}.local"


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def list_reachable_addresses(address: str) -> list[str]:
    """Return the addresses at which other devices reach a server bound to `address`."""
    if address != WILDCARD_ADDRESS:
        return [address]
    active_interfaces = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    return [
        entry.address
        for name, addresses in psutil.net_if_addrs().items()
        for entry in addresses
        if name in active_interfaces
        and entry.family == socket.AF_INET
        and not is_loopback(entry.address)
    ]


def is_allowed_host_header(header: str, on_loopback: bool) -> bool:
    """Return whether the Host `header` names this machine, which prevents DNS rebinding.

    Any port is accepted, because a tunnel may use a different one.
    """
    match = re.fullmatch(r"([a-z0-9.-]+|\[::1\])(:[0-9]{1,5})?", header.lower())
    if not match:
        return False
    name = match[1].strip("[]")
    try:
        return is_loopback(name) == on_loopback
    except ValueError:
        local_names = (
            get_host_label(),
            f"{get_host_label()}.local",
            get_advertised_name(),
            socket.gethostname().lower(),
        )
        return name == "localhost" if on_loopback else name in local_names
