BEGIN TRANSACTION;
CREATE TABLE spans (
    session_id TEXT NOT NULL,
    start_at REAL NOT NULL,
    end_at REAL NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (session_id, start_at)
) WITHOUT ROWID;
INSERT INTO "spans" VALUES('27f74c52-61e0-48c0-a6e8-756d75b014eb',1.79821821172741246226e+09,1.79821821176382255552e+09,'working','prompt');
INSERT INTO "spans" VALUES('27f74c52-61e0-48c0-a6e8-756d75b014eb',1.79821821176382255552e+09,1.79821822094559669491e+09,'finished','turn_done');
INSERT INTO "spans" VALUES('27f74c52-61e0-48c0-a6e8-756d75b014eb',1.79821822094559669491e+09,1.79821822295169591902e+09,'working','prompt');
INSERT INTO "spans" VALUES('77e1a541-52c0-4e61-bb43-fae96cad4091',1.79821821092889475826e+09,1.79821822253150987629e+09,'working','prompt');
INSERT INTO "spans" VALUES('spooled',1.79821821048505973818e+09,1.79821822253150987629e+09,'working','prompt');
CREATE TABLE tracks (
    session_id TEXT PRIMARY KEY,
    adapter TEXT NOT NULL,
    project TEXT,
    branch TEXT,
    title TEXT,
    last_at REAL NOT NULL
) WITHOUT ROWID;
INSERT INTO "tracks" VALUES('27f74c52-61e0-48c0-a6e8-756d75b014eb','claude-code','Büro',NULL,'Fix the login',1.79821822295169591902e+09);
INSERT INTO "tracks" VALUES('77e1a541-52c0-4e61-bb43-fae96cad4091','claude-code','shop',NULL,'Run the tests',1.79821822253150987629e+09);
INSERT INTO "tracks" VALUES('spooled','claude-code',NULL,NULL,'Sent while the daemon was down',1.79821822253150987629e+09);
CREATE INDEX spans_by_end ON spans (end_at);
COMMIT;
PRAGMA user_version = 1;
