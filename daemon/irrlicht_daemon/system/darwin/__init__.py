"""The macOS implementation of `system.platform`."""
