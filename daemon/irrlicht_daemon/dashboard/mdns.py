"""Advertises the dashboard with mDNS. The token is never included, since mDNS is public."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from zeroconf import ServiceInfo, Zeroconf

from irrlicht_daemon.core.tasks import run_in_thread, run_off_loop
from irrlicht_daemon.dashboard import addresses

SERVICE_TYPE = "_irrlicht._tcp.local."
ADDRESS_CHECK_S = 60
"""The polling interval for address changes, as when a laptop switches networks."""


async def advertise(address: str, port: int) -> None:
    """Advertise `port` on the interfaces of `address` until cancelled."""
    while True:
        interface_addresses = addresses.list_reachable_addresses(address)
        async with _register_service(interface_addresses, port):
            while addresses.list_reachable_addresses(address) == interface_addresses:  # noqa: ASYNC110
                await trio.sleep(ADDRESS_CHECK_S)


@asynccontextmanager
async def _register_service(interface_addresses: list[str], port: int) -> AsyncIterator[None]:
    if not interface_addresses:
        yield
        return
    hostname = addresses.get_host_label()
    service = ServiceInfo(
        SERVICE_TYPE,
        f"Irrlicht on {hostname}.{SERVICE_TYPE}",
        port=port,
        properties={"host": hostname, "ipv4": interface_addresses[0]},
        server=f"{addresses.get_advertised_name()}.",
        parsed_addresses=interface_addresses,
    )
    responder = await run_off_loop(lambda: Zeroconf(interfaces=interface_addresses))
    try:
        await run_in_thread(lambda: responder.register_service(service, allow_name_change=True))
        yield
    finally:
        with trio.CancelScope(shield=True):
            await run_off_loop(responder.close)  # also unregisters the service
