"""Pure rules that learn baselines, the user's preferences and recurring patterns."""
