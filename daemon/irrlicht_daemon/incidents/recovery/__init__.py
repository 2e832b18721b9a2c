"""Recovery after a crash: resuming lost sessions and restarting applications."""
