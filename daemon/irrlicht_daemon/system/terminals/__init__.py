"""Locates a process's terminal, focuses it, captures its screen and sends input to it."""
