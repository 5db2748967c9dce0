//! Phones when the daemon, the server or the config changes under them.
