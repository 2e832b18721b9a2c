"""The `irrlicht` command, a client of the daemon's socket. This package is not a public API."""
