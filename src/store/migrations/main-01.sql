-- AUTOINCREMENT keeps the greatest id after its row has expired, so that no id is used twice.
CREATE TABLE history (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    asked_at     INTEGER NOT NULL,
    session_id   TEXT NOT NULL,
    session_name TEXT NOT NULL,
    cwd          TEXT NOT NULL,
    agent_type   TEXT,
    kind         TEXT NOT NULL,
    tool         TEXT NOT NULL,
    subject      TEXT NOT NULL,
    tool_use_id  TEXT,
    outcome      TEXT NOT NULL,
    delivery     TEXT,
    answered_by  TEXT,
    via          TEXT,
    client       TEXT,
    note         TEXT,
    waited_ms    INTEGER
) STRICT;

CREATE INDEX history_by_age ON history (asked_at);
CREATE INDEX history_pending ON history (id) WHERE outcome = 'pending';
