-- `record` and `texts` are JSON. The texts can be long, so they come last and a list never reads them.
-- `open` is 1 while the daemon has anything left to do for the task.
CREATE TABLE tasks (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    status TEXT NOT NULL,
    open   INTEGER NOT NULL,
    key    TEXT UNIQUE,
    record TEXT NOT NULL,
    texts  TEXT NOT NULL
) STRICT;

CREATE INDEX tasks_by_status ON tasks (status);
CREATE INDEX tasks_open ON tasks (id) WHERE open;

-- `woken` is 1 once the wake command has been started for it.
CREATE TABLE events (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    task       INTEGER,
    woken      INTEGER NOT NULL,
    claimed_at INTEGER,
    done_at    INTEGER,
    event      TEXT NOT NULL
) STRICT;

CREATE INDEX events_pending ON events (id) WHERE done_at IS NULL;
CREATE INDEX events_by_task ON events (task);

CREATE TABLE workspaces (folder TEXT PRIMARY KEY) STRICT;

CREATE TABLE logins (folder TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT;
