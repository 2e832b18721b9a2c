"""The socket's data models, one module per subject. Times are epoch seconds."""
