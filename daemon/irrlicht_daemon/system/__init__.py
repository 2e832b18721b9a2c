"""The operating system interface. OS errors are translated at this boundary."""
