DROP TRIGGER request_added;
DROP TRIGGER request_revised;

ALTER TABLE transcripts ADD COLUMN rules INTEGER NOT NULL DEFAULT 0;
ALTER TABLE requests ADD COLUMN web_searches INTEGER NOT NULL DEFAULT 0;
ALTER TABLE buckets RENAME TO old_buckets;

CREATE TABLE buckets (
    id             INTEGER PRIMARY KEY,
    transcript     INTEGER NOT NULL REFERENCES transcripts,
    slot           INTEGER NOT NULL,
    model          TEXT NOT NULL,
    band           INTEGER NOT NULL,
    tier           TEXT NOT NULL,
    project        TEXT NOT NULL,
    folder         TEXT NOT NULL DEFAULT '',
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
INSERT INTO buckets
SELECT id, transcript, slot, model, band, CASE WHEN fast THEN 'fast' ELSE '' END, project, '',
    branch, input, output, cache_read, cache_write, cache_write_1h, reported_usd, 0
FROM old_buckets;
DROP TABLE old_buckets;
CREATE INDEX buckets_by_slot ON buckets (slot);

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
