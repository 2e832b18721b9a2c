"""Simulated sessions for `irrlicht demo`, in the formats of Claude Code and Codex."""
