//! A path that hangs or is no plain file costs only whoever names it.
