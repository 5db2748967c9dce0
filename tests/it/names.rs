//! Every command finds a name in the same way.
