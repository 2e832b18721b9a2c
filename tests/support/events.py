"""Helpers for bus events."""

import re


def get_notification_name(event):
    """Return the notification name of `event`: `session_created` for a SessionCreated."""
    class_name = type(event).__name__.replace("Notification", "Notice")  # the socket's term
    return re.sub(r"(?<=.)(?=[A-Z])", "_", class_name).lower()
