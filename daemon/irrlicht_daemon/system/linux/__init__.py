"""The Linux implementation of `system.platform`."""
