"""The exception that this package raises."""


class InstallError(Exception):
    """An installation failure. The message states the cause and is shown to the user."""
