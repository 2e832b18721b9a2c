"""The AI providers. Each call runs in a separate worker process."""
