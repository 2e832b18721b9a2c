"""The agent adapters: each locates one agent's transcripts and parses their records."""
