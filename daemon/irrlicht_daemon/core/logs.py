"""The daemon's log, in JSON Lines."""

import io
import json
import logging
import os
from logging.handlers import RotatingFileHandler
from pathlib import Path

from irrlicht_ipc.redaction import redact

MAX_BYTES = 10 * 2**20
BACKUP_COUNT = 5


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "at": round(record.created, 3),
            "level": record.levelname.lower(),
            "source": record.name.removeprefix("irrlicht_daemon."),
            "message": redact(record.getMessage()),
        }
        if record.exc_info:
            entry["traceback"] = redact(self.formatException(record.exc_info))
        return json.dumps(entry)


class _PrivateFileHandler(RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return os.fdopen(descriptor, "a", encoding="utf-8")


def configure_logging(path: Path) -> None:
    """Send log records to a rotating file at `path` that only the user can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handler = _PrivateFileHandler(path, maxBytes=MAX_BYTES, backupCount=BACKUP_COUNT)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("irrlicht_daemon").setLevel(logging.INFO)
    logging.raiseExceptions = False  # a full disk must not flood standard error as well
