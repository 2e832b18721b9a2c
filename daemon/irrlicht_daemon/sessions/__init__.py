"""The agents' sessions and their states."""
