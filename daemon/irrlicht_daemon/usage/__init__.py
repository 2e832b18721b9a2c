"""Token counts, cost and quotas."""
