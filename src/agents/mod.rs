//! The code for each coding agent, which turns its files, hooks and streams into `model` types.

pub mod claude;
