-- The tables of a store's registry. ascend_assets/store/registry.py explains their columns.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS roots (name TEXT PRIMARY KEY, path BLOB, reachable INTEGER, problems BLOB);
CREATE TABLE IF NOT EXISTS jobs (root TEXT, folder TEXT, name TEXT UNIQUE, PRIMARY KEY (root, folder));

CREATE TABLE IF NOT EXISTS sightings (
    root TEXT, name TEXT, fingerprint TEXT, since REAL, described TEXT,
    PRIMARY KEY (root, name)
);

CREATE TABLE IF NOT EXISTS captures (
    root TEXT, name TEXT, sighting TEXT, job TEXT, label TEXT, run TEXT, state TEXT, rank INTEGER,
    started_ns INTEGER, ended_ns INTEGER, modified REAL, grouped INTEGER, capture BLOB,
    PRIMARY KEY (root, name)
);
CREATE INDEX IF NOT EXISTS captures_by_sighting ON captures (root, sighting);
CREATE INDEX IF NOT EXISTS captures_by_job ON captures (root, job);
CREATE INDEX IF NOT EXISTS captures_by_run ON captures (root, run);
CREATE INDEX IF NOT EXISTS captures_by_state ON captures (root, state);
CREATE INDEX IF NOT EXISTS captures_by_grouped ON captures (root, grouped);

CREATE TABLE IF NOT EXISTS runs (
    key TEXT PRIMARY KEY, root TEXT, job TEXT, fingerprint TEXT, started REAL, changed REAL
);
-- A run's captures as they were grouped: with copies marked, and the layout's hosts and ranks.
CREATE TABLE IF NOT EXISTS members (key TEXT PRIMARY KEY, run BLOB);

PRAGMA user_version = 1;
COMMIT;
