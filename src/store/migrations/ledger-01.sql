-- Who made a call. `agent` is '' for a session's main thread.
CREATE TABLE sources (
    id      INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    project TEXT NOT NULL,
    agent   TEXT NOT NULL,
    model   TEXT NOT NULL,
    UNIQUE (session, project, agent, model)
) STRICT;

-- One row for each API call. `key` is a hash of what identifies it; `at` is in epoch milliseconds.
CREATE TABLE calls (
    key            INTEGER PRIMARY KEY,
    at             INTEGER NOT NULL,
    source         INTEGER NOT NULL,
    input          INTEGER NOT NULL,
    output         INTEGER NOT NULL,
    cache_write_5m INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    cache_read     INTEGER NOT NULL
) STRICT;

-- How far each transcript has been read. Losing a row only costs reading its file again.
CREATE TABLE files (
    path       BLOB PRIMARY KEY,
    stamp      INTEGER NOT NULL,
    unreadable INTEGER NOT NULL,
    position   TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX files_with_gaps ON files (unreadable) WHERE unreadable > 0;

-- One row: the heartbeat's `tokens` is `carried` plus the output of the calls from `since` on.
CREATE TABLE origin (
    since   INTEGER NOT NULL,
    carried INTEGER NOT NULL
) STRICT;
