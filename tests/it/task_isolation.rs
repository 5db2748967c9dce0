//! A task whose paths hang costs the others nothing.
