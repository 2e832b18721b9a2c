BEGIN TRANSACTION;
CREATE TABLE buckets (
    id             INTEGER PRIMARY KEY,
    transcript     INTEGER NOT NULL REFERENCES transcripts,
    slot           INTEGER NOT NULL,  -- the start of a quarter hour, which no time zone splits
    model          TEXT NOT NULL,
    band           INTEGER NOT NULL,  -- each request's context was larger than this
    tier           TEXT NOT NULL,     -- price modifiers, such as 'fast' or 'batch us'
    project        TEXT NOT NULL,
    folder         TEXT NOT NULL DEFAULT '',  -- the project's, if known: names can be alike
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
INSERT INTO "buckets" VALUES(1,1,1799420400,'claude-haiku-4-5-20251001',32000,'','web','/tmp/sample/web','',10,100,49990,0,0,0.0,0);
INSERT INTO "buckets" VALUES(2,2,1799420400,'claude-next-1.5',0,'','shop','/tmp/sample/shop','',0,1000000,0,0,0,0.0,0);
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
INSERT INTO "requests" VALUES(80116802667021905,1,10,100,49990,0,0,0.0,0);
INSERT INTO "requests" VALUES(7599957426320534213,2,0,1000000,0,0,0,0.0,0);
CREATE TABLE transcripts (
    id         INTEGER PRIMARY KEY,
    path       BLOB UNIQUE,         -- its address; NULL once it was rewritten, and its spend stays
    agent      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    parent_id  TEXT,
    seniority  REAL NOT NULL,       -- the file's time when first seen; the earlier owns shared rows
    offset     INTEGER NOT NULL DEFAULT 0,  -- with `mark`, the source's cursor
    mark       INTEGER NOT NULL DEFAULT 0,
    memo       TEXT NOT NULL DEFAULT '{}',
    rules      INTEGER NOT NULL DEFAULT 0   -- the agent's `counting_version` at the time
);
INSERT INTO "transcripts" VALUES(1,X'2F746D702F73616D706C652F686F6D652F2E636C617564652F70726F6A656374732F2D746D702D73616D706C652D7765622F32363461336230642D326565382D343136312D386134622D3433646163616564336435352E6A736F6E6C','claude-code','264a3b0d-2ee8-4161-8a4b-43dacaed3d55',NULL,1.79942073173044228551e+09,712,569265296,'{"cwd": "/tmp/sample/web", "branch": "", "start": "/tmp/sample/web"}',3);
INSERT INTO "transcripts" VALUES(2,X'2F746D702F73616D706C652F686F6D652F2E636C617564652F70726F6A656374732F2D746D702D73616D706C652D73686F702F34303561396662652D306330332D343531382D396461382D6464396434653765353464612E6A736F6E6C','claude-code','405a9fbe-0c03-4518-9da8-dd9d4e7e54da',NULL,1.79942073484080648426e+09,783,112260932,'{"cwd": "/tmp/sample/shop", "branch": "", "start": "/tmp/sample/shop"}',3);
INSERT INTO "transcripts" VALUES(3,X'2F746D702F73616D706C652F686F6D652F2E636F6465782F73657373696F6E732F323032362F30312F30322F726F6C6C6F75742D323032362D30312D30325431302D30302D30302D30313939616161612D303030302D373030302D383030302D3030303030303030303030312E6A736F6E6C','codex','0199aaaa-0000-7000-8000-000000000001',NULL,1.79942073531380987167e+09,1162,1595084097,'{"cwd": "/tmp/sample/api", "turn": "0199aaaa-0000-7000-8000-000000000001", "branch": "", "fork": "", "model": "gpt-5.1-codex"}',2);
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
