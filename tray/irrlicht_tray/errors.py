"""Errors raised when the desktop cannot display the tray."""


class DesktopError(Exception):
    """The icon cannot be displayed. The message includes the remedy."""


class NoTrayError(DesktopError):
    """The desktop has no tray host for the icon. The popover still works."""
