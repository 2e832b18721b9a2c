"""The time that each session spent in each state."""
