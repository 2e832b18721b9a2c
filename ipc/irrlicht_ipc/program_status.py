"""How one of Irrlicht's programs reports its status to the program that started it.

These values are read by other programs, possibly of another release, and must not change.
"""

LINK_EXIT_DAEMON_STOPPED = 3
"""The exit status of `irrlicht link` if the user has stopped the daemon."""
LINK_EXIT_START_FAILED = 4
"""The exit status of `irrlicht link` if it could not start the daemon."""


def format_ready_marker(program_name: str) -> str:
    """Return the line that the program writes to stderr once it has started."""
    return f"irrlicht {program_name}: ready"
