"""The JSON-RPC server and its Unix socket. Features register their own methods."""
