"""Reads the small files of /proc and /sys, which can disappear at any time."""

import os


def read(path: str) -> bytes:
    """Return the first 8 KiB of `path`, or empty bytes if it is unreadable."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 8192)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
