BEGIN TRANSACTION;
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
INSERT INTO "buckets" VALUES(1,1,1798218000,'claude-haiku-4-5-20251001',32000,'','Büro','','',20,200,99980,0,0,0.0,0);
CREATE TABLE requests (
    key            INTEGER PRIMARY KEY,  -- 64 bits of a hash of the agent's own key
    bucket         INTEGER NOT NULL,
    input          INTEGER NOT NULL,
    output         INTEGER NOT NULL,
    cache_read     INTEGER NOT NULL,
    cache_write    INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    reported_usd   REAL NOT NULL
, web_searches INTEGER NOT NULL DEFAULT 0);
INSERT INTO "requests" VALUES(-2860090218022716903,1,10,100,49990,0,0,0.0,0);
INSERT INTO "requests" VALUES(4862822240368549760,1,10,100,49990,0,0,0.0,0);
CREATE TABLE transcripts (
    id         INTEGER PRIMARY KEY,
    path       BLOB UNIQUE,         -- NULL once the file was rewritten; its spend stays
    agent      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    parent_id  TEXT,
    seniority  REAL NOT NULL,       -- the file's time when first seen; the earlier owns shared rows
    offset     INTEGER NOT NULL DEFAULT 0,
    mark       INTEGER NOT NULL DEFAULT 0,
    memo       TEXT NOT NULL DEFAULT '{}'
, rules INTEGER NOT NULL DEFAULT 0);
INSERT INTO "transcripts" VALUES(1,X'2F686F6D652F796F752F2E636C617564652F70726F6A656374732F2D686F6D652D796F752D422D726F2F32376637346335322D363165302D343863302D613665382D3735366437356230313465622E6A736F6E6C','claude-code','27f74c52-61e0-48c0-a6e8-756d75b014eb',NULL,1.79821821121921205516e+09,1593,2251490784,'{"cwd": "/home/you/B\u00fcro", "branch": ""}',0);
INSERT INTO "transcripts" VALUES(2,X'2F686F6D652F796F752F2E636C617564652F70726F6A656374732F2D686F6D652D796F752D73686F702F37376531613534312D353263302D346536312D626234332D6661653936636164343039312E6A736F6E6C','claude-code','77e1a541-52c0-4e61-bb43-fae96cad4091',NULL,1.79875454142671155929e+09,267,2866342335,'{"cwd": ""}',3);
CREATE INDEX transcripts_by_session ON transcripts (session_id);
CREATE INDEX transcripts_by_parent ON transcripts (parent_id);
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
COMMIT;
PRAGMA user_version = 2;
