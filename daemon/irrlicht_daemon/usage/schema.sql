-- Version 2. Times are epoch seconds.

CREATE TABLE transcripts (
    id         INTEGER PRIMARY KEY,
    path       BLOB UNIQUE,         -- its address; NULL after a rewrite, which keeps its requests
    agent      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    parent_id  TEXT,
    seniority  REAL NOT NULL,       -- mtime when first seen; the earliest owns shared requests
    offset     INTEGER NOT NULL DEFAULT 0,  -- with `mark`, the source's cursor
    mark       INTEGER NOT NULL DEFAULT 0,
    memo       TEXT NOT NULL DEFAULT '{}',
    rules      INTEGER NOT NULL DEFAULT 0   -- the agent's `counting_version` at the time
);
CREATE INDEX transcripts_by_session ON transcripts (session_id);
CREATE INDEX transcripts_by_parent ON transcripts (parent_id);

-- Sums of requests that share everything by which they are priced or reported. The triggers below
-- maintain them, so that a report does not scan the requests.
CREATE TABLE buckets (
    id             INTEGER PRIMARY KEY,
    transcript     INTEGER NOT NULL REFERENCES transcripts,
    slot           INTEGER NOT NULL,  -- the start of a quarter hour, which no time zone splits
    model          TEXT NOT NULL,
    band           INTEGER NOT NULL,  -- each request's context was larger than this
    tier           TEXT NOT NULL,     -- price modifiers, such as 'fast' or 'batch us'
    project        TEXT NOT NULL,
    folder         TEXT NOT NULL DEFAULT '',  -- project directory, if known: names may collide
    branch         TEXT NOT NULL,
    input          INTEGER NOT NULL DEFAULT 0,
    output         INTEGER NOT NULL DEFAULT 0,
    cache_read     INTEGER NOT NULL DEFAULT 0,
    cache_write    INTEGER NOT NULL DEFAULT 0,
    cache_write_1h INTEGER NOT NULL DEFAULT 0,
    reported_usd   REAL NOT NULL DEFAULT 0,
    web_searches   INTEGER NOT NULL DEFAULT 0,
    UNIQUE (transcript, slot, model, band, tier, project, folder, branch)
);
CREATE INDEX buckets_by_slot ON buckets (slot);

-- Never pruned: a request of any age can come back in a fork or from a backup.
CREATE TABLE requests (
    key            INTEGER PRIMARY KEY,  -- 64 bits of a hash of the agent's own key
    bucket         INTEGER NOT NULL,
    input          INTEGER NOT NULL,
    output         INTEGER NOT NULL,
    cache_read     INTEGER NOT NULL,
    cache_write    INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    reported_usd   REAL NOT NULL,
    web_searches   INTEGER NOT NULL DEFAULT 0
);

CREATE TRIGGER request_added AFTER INSERT ON requests BEGIN
    UPDATE buckets SET
        input = input + new.input, output = output + new.output,
        cache_read = cache_read + new.cache_read, cache_write = cache_write + new.cache_write,
        cache_write_1h = cache_write_1h + new.cache_write_1h,
        reported_usd = reported_usd + new.reported_usd,
        web_searches = web_searches + new.web_searches
    WHERE id = new.bucket;
END;

CREATE TRIGGER request_revised AFTER UPDATE ON requests BEGIN
    UPDATE buckets SET
        input = input - old.input, output = output - old.output,
        cache_read = cache_read - old.cache_read, cache_write = cache_write - old.cache_write,
        cache_write_1h = cache_write_1h - old.cache_write_1h,
        reported_usd = reported_usd - old.reported_usd,
        web_searches = web_searches - old.web_searches
    WHERE id = old.bucket;
    UPDATE buckets SET
        input = input + new.input, output = output + new.output,
        cache_read = cache_read + new.cache_read, cache_write = cache_write + new.cache_write,
        cache_write_1h = cache_write_1h + new.cache_write_1h,
        reported_usd = reported_usd + new.reported_usd,
        web_searches = web_searches + new.web_searches
    WHERE id = new.bucket;
END;

CREATE TRIGGER request_removed AFTER DELETE ON requests BEGIN
    UPDATE buckets SET
        input = input - old.input, output = output - old.output,
        cache_read = cache_read - old.cache_read, cache_write = cache_write - old.cache_write,
        cache_write_1h = cache_write_1h - old.cache_write_1h,
        reported_usd = reported_usd - old.reported_usd,
        web_searches = web_searches - old.web_searches
    WHERE id = old.bucket;
END;

PRAGMA user_version = 2;
