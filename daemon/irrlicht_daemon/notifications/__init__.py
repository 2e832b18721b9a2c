"""Desktop notifications, speech and push messages."""
