//! What a session, a task and the daemon's children may not do.
