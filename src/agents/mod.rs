//! All that is known of each coding agent. Its files, hooks and streams become the types of `model`.

pub mod claude;
