"""The web dashboard: serves the page and its WebSocket to a browser."""
