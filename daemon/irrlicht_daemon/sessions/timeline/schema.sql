-- Times are seconds since the epoch.

CREATE TABLE IF NOT EXISTS tracks (
    session_id TEXT PRIMARY KEY,
    adapter TEXT NOT NULL,
    project TEXT,
    branch TEXT,
    title TEXT,
    last_at REAL NOT NULL
) WITHOUT ROWID;

-- A span that still goes on is written again with each later end.
CREATE TABLE IF NOT EXISTS spans (
    session_id TEXT NOT NULL,
    start_at REAL NOT NULL,
    end_at REAL NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (session_id, start_at)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS spans_by_end ON spans (end_at);

PRAGMA user_version = 1;
