"""Pure rules that reduce evidence to each session's state. The time is always an argument."""
