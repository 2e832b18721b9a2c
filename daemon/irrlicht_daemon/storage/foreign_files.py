"""Recognizes the session files of the Go Irrlicht, which shares `instances/` on macOS."""


def is_foreign_session(content: bytes) -> bool:
    """Return whether `content` is a complete session that lacks our key `pid_birth`."""
    is_session = b'"session_id"' in content and content.rstrip().endswith(b"}")
    return is_session and b'"pid_birth"' not in content
