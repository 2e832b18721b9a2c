"""The client of Irrlicht's socket, and its only public Python API.

Only the names in `__all__` are stable, here and in `irrlicht_ipc.client`. The other modules are
shared by Irrlicht's own programs and may change. The imports are lazy, so that the hook receiver
starts as fast as a bare interpreter.
"""

lazy from irrlicht_ipc import protocol
lazy from irrlicht_ipc.client import Client, DaemonUnavailableError
lazy from irrlicht_ipc.protocol import RpcError

__version__ = "0.3.0"
__all__ = ["Client", "DaemonUnavailableError", "RpcError", "protocol"]
