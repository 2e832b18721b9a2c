"""Gas Town's rigs and workers."""
