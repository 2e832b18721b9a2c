"""Selects the platform's modules. Each pair defines the same names, which mypy checks."""

import sys

if sys.platform == "darwin":
    from irrlicht_daemon.system.darwin import containment, desktop, kernel, limits, scopes
else:
    from irrlicht_daemon.system.linux import containment, desktop, kernel, limits, scopes

__all__ = ["containment", "desktop", "kernel", "limits", "scopes"]
