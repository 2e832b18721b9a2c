"""Pure rules that turn samples into alerts and leftovers. The time is always an argument."""
