-- A body has its credentials masked. If that changed anything, `sealed` is the whole document, encrypted.
CREATE TABLE documents (
    workspace TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    body TEXT NOT NULL,
    sealed BLOB,
    PRIMARY KEY (workspace, kind, name)
);

-- The versions of pipelines that a newer one has replaced.
CREATE TABLE versions (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    body TEXT NOT NULL,
    sealed BLOB,
    PRIMARY KEY (workspace, name, version)
);

-- The scheduler's state of each pipeline.
CREATE TABLE schedules (
    workspace TEXT NOT NULL,
    pipeline TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (workspace, pipeline)
);

-- Times are microseconds since 1970.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    pipeline TEXT NOT NULL,
    finished INTEGER,
    body TEXT NOT NULL
);
CREATE INDEX runs_by_pipeline ON runs (workspace, pipeline, id);
CREATE INDEX runs_by_end ON runs (finished);

CREATE TABLE ledger (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    workspace TEXT NOT NULL,
    pipeline TEXT,
    body TEXT NOT NULL
);
CREATE INDEX ledger_by_pipeline ON ledger (workspace, pipeline, id);

-- `start` counts the bytes that the run wrote before this piece, kept or not.
CREATE TABLE logs (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    start INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (run, start)
);

CREATE TABLE secrets (
    workspace TEXT NOT NULL,
    name TEXT NOT NULL,
    updated INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (workspace, name)
);
