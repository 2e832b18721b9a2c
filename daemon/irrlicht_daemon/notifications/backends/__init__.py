"""The back ends that display or speak a notification."""
